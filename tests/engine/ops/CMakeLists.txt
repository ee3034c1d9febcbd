outrider_test(ops
  SOURCES rig.cc sequences.cc attention_problem.cc test_weight.cc activation_test.cc
          attention_test.cc attention_invariance_test.cc cpu_test.cc delta_net_problem.cc
          delta_net_test.cc embed_test.cc experts_test.cc fp8_test.cc layer_test.cc linear_test.cc
          norm_test.cc rope_test.cc
  LIBRARIES outrider::cache outrider::ops)
if(OUTRIDER_WITH_CUDA)
  target_sources(ops_test PRIVATE
    cuda/crowding_test.cc cuda/dense_gemm_test.cc cuda/four_bit_test.cc cuda/gemm_test.cc)
endif()
set_target_properties(ops_test PROPERTIES UNITY_BUILD_BATCH_SIZE 9)
