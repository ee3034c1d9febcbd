outrider_test(hub SOURCES model_folder_test.cc LIBRARIES outrider::hub)

add_executable(hub_driver hub_driver.cc)
target_link_libraries(hub_driver PRIVATE outrider::hub spdlog::spdlog)
set_target_properties(hub_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
