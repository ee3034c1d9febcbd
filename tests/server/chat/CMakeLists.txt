add_executable(chat_driver chat_driver.cc)
target_link_libraries(chat_driver PRIVATE outrider::chat nlohmann_json::nlohmann_json)
target_compile_options(chat_driver PRIVATE -O1)
set_target_properties(chat_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
