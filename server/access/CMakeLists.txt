find_package(OpenSSL REQUIRED)

outrider_library(access
  SOURCES acceptor.cc allowed_origins.cc api_key.cc tls_identity.cc
  PUBLIC outrider::core
  PRIVATE outrider::json outrider::json_file outrider::network OpenSSL::SSL spdlog::spdlog)
