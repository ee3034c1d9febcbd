set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(sampling_traffic traffic.cc)
target_link_libraries(sampling_traffic PRIVATE outrider::sampling)

if(NOT OUTRIDER_WITH_CUDA)
  return()
endif()

# Built only when asked for by name, since it downloads FlashInfer's headers and compiles them.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
add_custom_command(OUTPUT ${headers}/flashinfer/sampling.cuh
                   COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch_flashinfer.sh ${headers}
                   COMMENT "Fetching FlashInfer's headers")
add_executable(sampling_bench EXCLUDE_FROM_ALL main.cc workload.cc cuda/flashinfer.cu cuda/logits.cu
                              cuda/timing.cu ${headers}/flashinfer/sampling.cuh)
target_include_directories(sampling_bench SYSTEM PRIVATE ${headers})
target_link_libraries(sampling_bench PRIVATE outrider::sampling CUDA::cudart_static)

# The baseline gets the fast arithmetic that its own build uses, in place of this project's options.
set_target_properties(sampling_bench PROPERTIES
                      COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:${OUTRIDER_CXX_OPTIONS}>")
target_compile_options(sampling_bench PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--use_fast_math>")
