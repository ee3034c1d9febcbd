#include "engine/ops/cuda/four_bit/warpgroup_kernel.cuh"

namespace outrider {

void launch_four_bit_bfloat16(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling) {
  launch_four_bit<__nv_bfloat16>(device, gemm, tiling);
}

}  // namespace outrider
