#pragma once

#include "core/cuda/check.h"
#include "core/cuda/device.h"

namespace outrider {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
};

// Enqueues a kernel on the device's stream, and throws if the launch is refused.
template <class... Parameters, class... Arguments>
void launch(CudaDevice& device, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  constexpr size_t kDefaultSharedLimit = 48 << 10;
  if (shape.shared_bytes > kDefaultSharedLimit) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(shape.shared_bytes)));
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = device.stream()};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace outrider
