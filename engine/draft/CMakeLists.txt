add_subdirectory(heads)

outrider_library(draft
  SOURCES assistant_head.cc block_head.cc candidate_scores.cc candidate_selector.cc chain_head.cc
          cluster_logits.cc draft_model.cc draft_picker.cc head_drafter.cc lookup.cc
  CUDA_SOURCES cuda/bookkeeping.cu cuda/candidate_scores.cu cuda/cluster_logits.cu
  PUBLIC outrider::draft_heads)
