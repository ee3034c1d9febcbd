# Looks for the CUDA Toolkit and NCCL. Sets OUTRIDER_WITH_CUDA, and OUTRIDER_NO_CUDA_REASON, which
# the server repeats to a user whose machine has a GPU that this build cannot use.

set(OUTRIDER_WITH_CUDA OFF)
set(OUTRIDER_NO_CUDA_REASON "")

if(NOT OUTRIDER_CUDA)
  set(OUTRIDER_NO_CUDA_REASON "it was configured with OUTRIDER_CUDA=OFF")
else()
  # Up to 12.2 at least, nvcc garbles designated initialisers in templates.
  find_package(CUDAToolkit 12.4 QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR}
               PATH_SUFFIXES lib)
  if(NOT CUDAToolkit_FOUND)
    set(OUTRIDER_NO_CUDA_REASON "the CUDA Toolkit (12.4 or later) was not found at build time")
  elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    set(OUTRIDER_NO_CUDA_REASON "NCCL was not found at build time (install it or set NCCL_ROOT)")
  else()
    set(OUTRIDER_WITH_CUDA ON)
  endif()
endif()

if(NOT OUTRIDER_WITH_CUDA)
  if(OUTRIDER_CUDA AND NOT OUTRIDER_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "OUTRIDER_CUDA is ON, but ${OUTRIDER_NO_CUDA_REASON}")
  endif()
  message(STATUS "Building the CPU back end only: ${OUTRIDER_NO_CUDA_REASON}")
  return()
endif()

# One architecture keeps the build short: this machine's GPU, or Hopper where there is none.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capability ERROR_QUIET)
  set(architecture 90a)
  if(capability MATCHES "^([0-9]+)\\.([0-9])")
    if(NOT CMAKE_MATCH_1 EQUAL 9 AND CMAKE_MATCH_1 GREATER_EQUAL 8)
      set(architecture ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    endif()
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture}-real CACHE STRING "GPU architectures")
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know the flag
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)

add_library(NCCL::nccl UNKNOWN IMPORTED)
set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY}
                                            INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
