outrider_library(config
  SOURCES config.cc field.cc keys.cc relaxed_json.cc setting.cc suggest.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)
