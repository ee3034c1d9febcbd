#pragma once

#include "core/cuda/device.h"
#include "engine/ops/cuda/gemm/tiling.h"

namespace outrider {

// For any GPU and any weight. It widens FP8 weights to the input's dtype, and cannot be gated.
void launch_portable_gemm(CudaDevice& device, const LinearArgs& args);

// For Hopper: see has_tiled_linear(). An FP8 weight needs gemm.in_fp8, and the tiling must suit.
void launch_warpgroup_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling);

// Its instances, in files that compile side by side.
void launch_fp8_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling);
void launch_16bit_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling);
void launch_swapped_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling);

}  // namespace outrider
