outrider_test(http
  SOURCES ../byte_model.cc completion_test.cc listener_test.cc
  LIBRARIES outrider::http outrider::distributed outrider::json_file)
