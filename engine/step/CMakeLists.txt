outrider_library(step
  SOURCES constraint.cc cost_meter.cc grammar_masks.cc graph_cache.cc make_drafter.cc prompt_scorer.cc
          sequence_tables.cc specs.cc speculative_step.cc step_receipt.cc worker.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::draft outrider::grammar outrider::schedule)
