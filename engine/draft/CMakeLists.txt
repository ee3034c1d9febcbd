outrider_library(draft
  SOURCES draft_model.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::model)
