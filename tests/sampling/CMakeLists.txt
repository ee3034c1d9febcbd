outrider_test(sampling
  SOURCES cases.cc reference.cc rig.cc noise_test.cc params_test.cc argmax_test.cc controls_test.cc
          chi_square_test.cc primitives_test.cc verify_test.cc
  LIBRARIES outrider::sampling)

add_test(NAME sampling_package
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_BINARY_DIR}
                 ${PROJECT_SOURCE_DIR}/examples/sampling -G ${CMAKE_GENERATOR}
                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                 -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/.. --no-warn-unused-cli)
