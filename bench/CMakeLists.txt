add_subdirectory(grammar)
add_subdirectory(sampling)
add_subdirectory(text)

outrider_library(invariance SOURCES step/invariance.cc step/traced_ops.cc PUBLIC outrider::engine)

if(NOT OUTRIDER_WITH_CUDA)
  return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(step_bench step/main.cc step/step_timer.cc step/cuda/baseline.cu)
target_link_libraries(step_bench PRIVATE outrider::invariance CUDA::cublas CUDA::cudart_static)
set_target_properties(step_bench PROPERTIES UNITY_BUILD ON)
