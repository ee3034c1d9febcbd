foreach(folder text chat hub http agents)
  add_subdirectory(${folder})
endforeach()

outrider_test(server
  SOURCES byte_model.cc model_defaults_test.cc reply_builder_test.cc request_service_test.cc
          config_test.cc vllm_flags_test.cc grpc_test.cc bench_summary_test.cc
  LIBRARIES outrider::command_line outrider::grpc outrider::json_file)
target_compile_definitions(server_test PRIVATE OUTRIDER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
