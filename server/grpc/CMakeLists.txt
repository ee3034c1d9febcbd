outrider_library(grpc
  SOURCES generation_rpcs.cc grpc_server.cc health_rpcs.cc messages.cc request_parser.cc
  PUBLIC outrider::access outrider::request
  PRIVATE outrider::config outrider::proto gRPC::grpc++_reflection)
target_compile_definitions(outrider_grpc PRIVATE "OUTRIDER_VERSION=\"${PROJECT_VERSION}\"")
