add_subdirectory(ops)
add_subdirectory(checkpoint)
add_subdirectory(model)
add_subdirectory(schedule)

outrider_library(engine_test_support
  SOURCES support/random_models.cc support/rig.cc support/scoring_check.cc
          support/scripted_drafter.cc support/tiny_grammars.cc support/tiny_model.cc
  CUDA_SOURCES support/cuda/scripted_drafter.cu
  PUBLIC outrider::engine outrider::test_support)

outrider_test(engine
  SOURCES nodes/wiring_test.cc ranks/messages_test.cc ranks/start_test.cc ranks/watchdog_test.cc
          fit_test.cc resolve_test.cc
          draft/lookup_test.cc draft/methods_test.cc step/faults_test.cc step/prefix_cache_test.cc
          step/promise_test.cc step/ratio_rule_test.cc step/recurrent_test.cc
          step/scoring_test.cc step/sliding_test.cc step/full_shape_check_test.cc
  LIBRARIES outrider::engine_test_support outrider::invariance)
target_compile_definitions(engine_test PRIVATE OUTRIDER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

outrider_test(grammar
  SOURCES grammar/compiler_test.cc grammar/matcher_test.cc grammar/shipments_test.cc
          step/grammar_test.cc
  LIBRARIES outrider::engine_test_support)
add_executable(test_rank support/rank.cc)
target_link_libraries(test_rank PRIVATE outrider::engine)
set_target_properties(test_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(engine_test test_rank)
add_dependencies(grammar_test test_rank)

# Programs for the Python tests.
outrider_library(engine_tool SOURCES support/tool.cc PUBLIC outrider::engine)
foreach(source model/dump_logits.cc draft/dump_drafts.cc)
  cmake_path(GET source STEM tool)
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE outrider::engine_tool)
  set_target_properties(${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
