outrider_test(model_files
  SOURCES checkpoint_test.cc model_config_test.cc
  LIBRARIES outrider::model_files)

outrider_test(draft_heads
  SOURCES ../draft/heads_config_test.cc ../draft/heads_weights_test.cc
  LIBRARIES outrider::draft_heads)

add_executable(dump_tensors dump_tensors.cc)
target_link_libraries(dump_tensors PRIVATE outrider::model_files)
set_target_properties(dump_tensors PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
