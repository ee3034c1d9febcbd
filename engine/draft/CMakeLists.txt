add_subdirectory(heads)

outrider_library(draft
  SOURCES block_head.cc chain_head.cc draft_model.cc draft_picker.cc head_drafter.cc lookup.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::draft_heads)
