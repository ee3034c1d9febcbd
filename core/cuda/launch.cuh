#pragma once

#include "core/cuda/check.h"
#include "core/cuda/device.h"
#include "core/cuda/shared_memory.h"

namespace outrider {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  // Programmatic dependent launch (PDL): on Hopper and later the kernel may start while its
  // predecessors still run. A thread must then call await_inputs() before it writes anything, or
  // reads anything but weights and what read_early() is for. At least one must call it in any case.
  bool uses_pdl = false;
  unsigned cluster_blocks = 1;  // more needs Hopper or later
};

// Lets the next kernel start early, if it was launched so.
__device__ inline void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernels before this one have finished. The compiler may hoist a load through a
// __restrict__ pointer above it, so kernels that start early do not use that keyword.
__device__ inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// For what is known to be complete before await_inputs(). L1 could still hold its earlier contents.
template <class T>
__device__ T read_early(const T* address) {
  return __ldcg(address);
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A kernel's limit belongs to the process. So it goes to the greatest there is, which no other
// thread's launch can lower.
template <class Kernel>
void allow_shared_bytes(Kernel kernel, size_t bytes) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  if (bytes <= static_cast<size_t>(attributes.maxDynamicSharedSizeBytes)) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             max_shared_bytes() - static_cast<int>(attributes.sharedSizeBytes)));
}

// Enqueues a kernel on the device's stream, and throws if the launch is refused.
template <class... Parameters, class... Arguments>
void launch(CudaDevice& device, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.shared_bytes > 0) allow_shared_bytes(kernel, shape.shared_bytes);
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (shape.uses_pdl && device.overlaps_kernels()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster_blocks, 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = shape.shared_bytes,
                                  .stream = device.stream(),
                                  .attrs = attributes,
                                  .numAttrs = count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace outrider
