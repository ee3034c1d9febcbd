outrider_library(sampling
  SOURCES controls.cc params.cc pipeline.cc primitives.cc sampler.cc slots.cc cpu/scan.cc
  CUDA_SOURCES cuda/passes.cu cuda/scan.cu
  PUBLIC outrider::distributed)
