add_executable(grammar_bench forced_text.cc main.cc rig.cc step_cost.cc)
target_link_libraries(grammar_bench PRIVATE outrider::engine outrider::text)
set_target_properties(grammar_bench PROPERTIES UNITY_BUILD ON
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
