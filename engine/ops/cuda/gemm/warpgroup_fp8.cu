#include "engine/ops/cuda/gemm/warpgroup_kernel.cuh"

namespace outrider {

void launch_fp8_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  ensure(launch_with_panels<Fp8, 1>(device, gemm, tiling) ||
             launch_with_panels<Fp8, 2>(device, gemm, tiling),
         "no FP8 kernel has this tiling");
}

}  // namespace outrider
