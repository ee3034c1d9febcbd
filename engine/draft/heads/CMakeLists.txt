outrider_library(draft_heads
  SOURCES assistant_config.cc block_config.cc block_convolution.cc convolved_layer.cc
          eagle3_config.cc head_config.cc head_reader.cc head_weights.cc mtp_config.cc
  CUDA_SOURCES cuda/block_convolution.cu
  PUBLIC outrider::model)
