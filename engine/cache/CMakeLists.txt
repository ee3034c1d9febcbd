outrider_library(cache
  SOURCES kv_cache.cc state_cache.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::core)
