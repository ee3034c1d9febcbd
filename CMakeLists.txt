cmake_minimum_required(VERSION 3.25)
project(outrider VERSION 0.1.0 LANGUAGES C CXX)

set(OUTRIDER_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
option(OUTRIDER_TESTS "Build the tests and benchmarks" ON)
option(OUTRIDER_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
include(cmake/xgrammar.cmake)

# Each folder may depend only on those above it.
add_subdirectory(core)
add_subdirectory(distributed)
add_subdirectory(sampling)
add_subdirectory(engine)
add_subdirectory(proto)
add_subdirectory(server)

if(OUTRIDER_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

include(cmake/package.cmake)
