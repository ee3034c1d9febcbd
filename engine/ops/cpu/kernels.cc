#include "engine/ops/cpu/kernels.h"

namespace outrider {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> kernels;
#ifdef __x86_64__
  // Every processor that has AVX2 and FMA has F16C too.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) kernels.push_back(&avx512_kernels());
    kernels.push_back(&avx2_kernels());
  }
#endif
  kernels.push_back(&portable_kernels());
  return kernels;
}

}  // namespace outrider
