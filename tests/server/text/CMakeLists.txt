outrider_test(text
  SOURCES detokenizer_test.cc stop_matcher_test.cc tokenizer_test.cc
  LIBRARIES outrider::text)

add_executable(text_driver text_driver.cc)
target_link_libraries(text_driver PRIVATE outrider::text nlohmann_json::nlohmann_json)
set_target_properties(text_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
