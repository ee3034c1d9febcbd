outrider_library(json
  SOURCES field.cc parse.cc tree.cc
  PUBLIC outrider::text
  PRIVATE outrider::json_file)
