#include <cuda_runtime.h>

#include "core/cuda/device.h"
#include "core/error.h"

namespace outrider {
namespace {

// What nvcc compiled this build for, as 100 * major + 10 * minor.
constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};

bool has_code_for(int major, int minor) {
  for (const int architecture : kArchitectures) {
    if (architecture / 100 == major && architecture % 100 <= minor * 10) return true;
  }
  return false;
}

}  // namespace

// Asks the driver only, so the calling process gets no context and holds no GPU memory.
int count_usable_gpus(std::string& reason) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    reason = concat("CUDA reports: ", cudaGetErrorString(status));
    return 0;
  }
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
  if (major < 8) {
    reason = concat("the GPU has compute capability ", major, ".", minor, ", and 8.0 is needed");
    return 0;
  }
  if (!has_code_for(major, minor)) {
    reason = concat("this build has no code for compute capability ", major, ".", minor,
                    "; configure it with -DCMAKE_CUDA_ARCHITECTURES=", major, minor);
    return 0;
  }
  return count;
}

}  // namespace outrider
