find_package(OpenSSL REQUIRED)

outrider_library(access
  SOURCES api_key.cc tls_identity.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file OpenSSL::SSL)
