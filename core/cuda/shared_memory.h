#pragma once

#include "core/cuda/check.h"

namespace outrider {

// The most shared memory that one thread block can have on the calling thread's GPU.
inline int max_shared_bytes() {
  int device = 0;
  int bytes = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return bytes;
}

}  // namespace outrider
