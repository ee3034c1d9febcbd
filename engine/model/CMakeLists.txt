outrider_library(model_files
  SOURCES checkpoint.cc model_config.cc safetensors.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)
