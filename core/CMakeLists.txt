outrider_library(core
  SOURCES backend.cc descriptor.cc device.cc dtype.cc cpu/device.cc cpu/host_limits.cc
          cpu/thread_pool.cc
  CUDA_SOURCES cuda/device.cc cuda/probe.cu
  PUBLIC Threads::Threads)
target_include_directories(outrider_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_definitions(outrider_core PUBLIC OUTRIDER_WITH_CUDA=$<BOOL:${OUTRIDER_WITH_CUDA}>)
set_source_files_properties(backend.cc PROPERTIES
  COMPILE_DEFINITIONS "OUTRIDER_NO_CUDA_REASON=\"${OUTRIDER_NO_CUDA_REASON}\"")

# Apart from the rest, so that the sampling library needs neither JSON nor Unicode.
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
outrider_library(json_file SOURCES files.cc json_file.cc
  PUBLIC outrider::core nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::UTF8PROC)
