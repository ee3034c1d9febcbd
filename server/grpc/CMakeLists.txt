outrider_library(grpc
  SOURCES generation_rpcs.cc grpc_server.cc health_rpcs.cc messages.cc reflection_rpcs.cc
          request_parser.cc status.cc
  PUBLIC outrider::access outrider::request
  PRIVATE outrider::config outrider::network outrider::proto)
target_compile_definitions(outrider_grpc PRIVATE "OUTRIDER_VERSION=\"${PROJECT_VERSION}\"")
