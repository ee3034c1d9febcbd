outrider_library(step
  SOURCES graph_cache.cc sequence_tables.cc specs.cc speculative_step.cc step_receipt.cc worker.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::draft)
