#pragma once

#include <cuda_runtime_api.h>

#include "core/error.h"

namespace outrider {

// The defaults name the call site; nvcc has no std::source_location.
inline void check(cudaError_t status, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  if (status == cudaSuccess) return;
  fail(ErrorCode::kInternal, "CUDA error at ", file, ":", line, ": ", cudaGetErrorString(status));
}

}  // namespace outrider
