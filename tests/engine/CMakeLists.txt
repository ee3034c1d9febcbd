add_subdirectory(ops)
add_subdirectory(model)

outrider_library(engine_test_support
  SOURCES support/rig.cc support/scripted_drafter.cc support/tiny_model.cc
  CUDA_SOURCES support/cuda/scripted_drafter.cu
  PUBLIC outrider::engine outrider::test_support)

outrider_test(engine
  SOURCES ranks/messages_test.cc resolve_test.cc schedule/scheduler_test.cc step/faults_test.cc
          step/promise_test.cc step/ratio_rule_test.cc
  LIBRARIES outrider::engine_test_support)

add_executable(dump_logits model/dump_logits.cc)
target_link_libraries(dump_logits PRIVATE outrider::model)
set_target_properties(dump_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
