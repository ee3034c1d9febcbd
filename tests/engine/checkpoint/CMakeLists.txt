outrider_test(checkpoint
  SOURCES checkpoint_test.cc four_bit_rows_test.cc
  LIBRARIES outrider::weight_source)

add_executable(dump_tensors dump_tensors.cc)
target_link_libraries(dump_tensors PRIVATE outrider::checkpoint)
set_target_properties(dump_tensors PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
