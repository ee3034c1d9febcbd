outrider_test(sampling
  SOURCES cases.cc reference.cc rig.cc noise_test.cc params_test.cc argmax_test.cc controls_test.cc
          chi_square_test.cc primitives_test.cc verify_test.cc
  LIBRARIES outrider::sampling)

add_test(NAME sampling_package
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_BINARY_DIR}
                 ${PROJECT_SOURCE_DIR}/examples/sampling -G ${CMAKE_GENERATOR}
                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                 -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/.. --no-warn-unused-cli)

# The test above builds the example against the installed package. This only shows it to clang-tidy.
set(example ${PROJECT_SOURCE_DIR}/examples/sampling)
outrider_library(sampling_example
  SOURCES ${example}/main.cc
  CUDA_SOURCES ${example}/cuda/own_stream.cc
  PUBLIC outrider::sampling)
set_target_properties(outrider_sampling_example PROPERTIES EXCLUDE_FROM_ALL ON UNITY_BUILD OFF)
