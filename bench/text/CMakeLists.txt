add_executable(text_bench cost.cc main.cc workloads.cc)
target_link_libraries(text_bench PRIVATE outrider::text outrider::draft)
set_target_properties(text_bench PROPERTIES UNITY_BUILD ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
