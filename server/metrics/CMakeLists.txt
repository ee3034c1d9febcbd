# Its CMake package would also ask for the web server of the parts that we do not use.
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

outrider_library(metrics
  SOURCES metrics.cc request_meter.cc series.cc
  PUBLIC outrider::sampling
  PRIVATE PkgConfig::PROMETHEUS spdlog::spdlog)
