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
std::string cuda_obstacle(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return concat("CUDA reports: ", cudaGetErrorString(status));
  }
  if (index < 0 || index >= count) return concat("this machine has ", count);
  const int major = cuda_major_version(index);
  int minor = 0;
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index);
  if (major < 8) {
    return concat("the GPU has compute capability ", major, ".", minor, ", and 8.0 is needed");
  }
  if (has_code_for(major, minor)) return "";
  // Hopper's fast kernels need the instructions that only 90a has.
  return concat("this build has no code for compute capability ", major, ".", minor,
                "; configure it with -DCMAKE_CUDA_ARCHITECTURES=", major, minor,
                major == 9 ? "a" : "");
}

int cuda_major_version(int index) {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
  return major;
}

size_t cuda_memory_bytes(int index) {
  cudaDeviceProp properties{};
  return cudaGetDeviceProperties(&properties, index) == cudaSuccess ? properties.totalGlobalMem : 0;
}

int count_usable_gpus(std::string& reason) {
  int count = 0;
  if (std::string obstacle = cuda_obstacle(0); !obstacle.empty()) {
    reason = std::move(obstacle);
  } else {
    cudaGetDeviceCount(&count);
  }
  return count;
}

}  // namespace outrider
