outrider_library(reply_outline SOURCES reply_outline.cc PUBLIC outrider::reply PRIVATE outrider::test_support)

outrider_test(agents
  SOURCES ../byte_model.cc every_field_test.cc json_test.cc reply_parser_test.cc
  LIBRARIES outrider::grpc outrider::http outrider::json_file outrider::proto outrider::reply_outline)

add_executable(reply_driver reply_driver.cc)
target_link_libraries(reply_driver PRIVATE outrider::http)
target_compile_options(reply_driver PRIVATE -O1)
set_target_properties(reply_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
