find_package(OpenSSL 3 REQUIRED)

# Apart from the rest, so that the sampling library needs no OpenSSL.
outrider_library(network
  SOURCES digest.cc gate.cc tcp.cc tls_stream.cc tunnel.cc
  PUBLIC outrider::distributed
  PRIVATE OpenSSL::SSL)
