outrider_test(model SOURCES model_config_test.cc LIBRARIES outrider::model)

outrider_test(draft_heads
  SOURCES ../draft/dflash2_kernels_test.cc ../draft/heads_config_test.cc
          ../draft/heads_weights_test.cc
  LIBRARIES outrider::draft)
