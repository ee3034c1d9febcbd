find_package(CLI11 REQUIRED)
find_package(CURL 7.85 REQUIRED)

outrider_library(command_line
  SOURCES client.cc command_line.cc endpoint.cc terminal.cc
          bench/bench.cc bench/grpc_client.cc bench/openai_client.cc bench/openai_wire.cc
          bench/prompts.cc bench/report.cc bench/summary.cc
  PUBLIC outrider::config outrider::proto
  PRIVATE outrider::access outrider::json_file outrider::text CLI11::CLI11 CURL::libcurl
          spdlog::spdlog)
set_target_properties(outrider_command_line PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS "OUTRIDER_VERSION=\"${PROJECT_VERSION}\"")

outrider_library(commands
  SOURCES check.cc fingerprint.cc front_ends.cc log.cc preparation.cc serve.cc stop_signals.cc
  PUBLIC outrider::command_line outrider::engine spdlog::spdlog
  PRIVATE outrider::grpc outrider::http outrider::hub outrider::json_file outrider::network)
