add_subdirectory(text)
add_subdirectory(hub)

find_package(CLI11 REQUIRED)

outrider_library(config
  SOURCES config/config.cc config/field.cc config/keys.cc config/setting.cc config/suggest.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)

# Needs only the engine's interface, so that tests can put a fake behind it.
outrider_library(request
  SOURCES request/model_defaults.cc request/open_request.cc request/reply_builder.cc
          request/request_service.cc request/served_model.cc request/task_queue.cc
          request/text_workers.cc
  PUBLIC outrider::text outrider::sampling
  PRIVATE outrider::json_file)

outrider_library(grpc
  SOURCES grpc/generation_rpcs.cc grpc/grpc_server.cc grpc/health_rpcs.cc grpc/messages.cc
  PUBLIC outrider::request
  PRIVATE outrider::config outrider::proto gRPC::grpc++_reflection)

outrider_library(command_line
  SOURCES commands/client.cc commands/command_line.cc commands/terminal.cc
          commands/bench/bench.cc commands/bench/load_client.cc commands/bench/prompts.cc
          commands/bench/report.cc commands/bench/summary.cc
  PUBLIC outrider::config outrider::proto
  PRIVATE outrider::json_file outrider::text CLI11::CLI11 spdlog::spdlog)

set_source_files_properties(grpc/messages.cc commands/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS "OUTRIDER_VERSION=\"${PROJECT_VERSION}\"")
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(commands/command_line.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(outrider
  main.cc commands/check.cc commands/preparation.cc commands/serve.cc commands/stop_signals.cc)
target_link_libraries(outrider PRIVATE
  outrider::command_line outrider::engine outrider::grpc outrider::hub spdlog::spdlog)
set_target_properties(outrider PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
