outrider_library(draft_heads
  SOURCES block_config.cc eagle3_config.cc head_config.cc head_reader.cc head_weights.cc
          mtp_config.cc
  PUBLIC outrider::model)
