#pragma once

// GEMMs with four-bit weights, which apply biases and a GLU themselves. All three give the same
// bits.

#include "core/cuda/device.h"
#include "engine/ops/cuda/four_bit/tiling.h"

namespace outrider {

// For any GPU: the first for a few rows, and the second for many. A `cluster` needs Hopper, and is
// a wish: see StreamPlan.
void launch_streamed_four_bit(CudaDevice& device, const Gemm& gemm, int cluster = 1);
void launch_portable_four_bit(CudaDevice& device, const Gemm& gemm);

// For Hopper: see has_tiled_linear(). The tiling must suit.
void launch_warpgroup_four_bit(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling);
// Its instances, in files that compile side by side.
void launch_four_bit_bfloat16(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling);
void launch_four_bit_float16(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling);

}  // namespace outrider
