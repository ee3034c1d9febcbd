#include <cuda_runtime_api.h>

#include "core/cuda/device.h"

// The library enqueues on a stream of the caller's, in order with the caller's own kernels.
std::unique_ptr<outrider::Device> device_on_own_stream() {
  return std::make_unique<outrider::CudaDevice>(/*index=*/0, cudaStreamPerThread);
}
