#include "engine/ops/cuda/gemm/warpgroup_kernel.cuh"

namespace outrider {

void launch_16bit_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  with_element_type(gemm.in.dtype, [&]<class T>(T) {
    ensure(launch_with_panels<T, 2>(device, gemm, tiling) ||
               launch_with_panels<T, 1>(device, gemm, tiling),
           "no 16-bit kernel has this tiling");
  });
}

}  // namespace outrider
