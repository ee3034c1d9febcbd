outrider_test(sampling
  SOURCES cases.cc reference.cc rig.cc noise_test.cc params_test.cc argmax_test.cc controls_test.cc
          chi_square_test.cc primitives_test.cc verify_test.cc
  LIBRARIES outrider::sampling)
