outrider_library(distributed
  SOURCES communicator.cc link_check.cc rank_process.cc shard.cc socket.cc cpu/communicator.cc
  CUDA_SOURCES cuda/communicator.cu
  PUBLIC outrider::core
  CUDA_PRIVATE NCCL::nccl)

add_subdirectory(network)
