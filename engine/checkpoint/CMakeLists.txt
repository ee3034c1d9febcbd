outrider_library(checkpoint
  SOURCES checkpoint.cc config_field.cc pickle.cc pytorch_archive.cc quoted_name.cc safetensors.cc
          weight_files.cc zip_archive.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)

# Apart from the rest, so that the fuzzers and the hub need no ops.
outrider_library(weight_source SOURCES weight_source.cc PUBLIC outrider::checkpoint outrider::ops)
