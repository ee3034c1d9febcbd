// A GEMM for GPUs before Hopper, and for FP8 scales that Hopper's kernel cannot follow. It uses no
// shared memory: each lane loads runs of 8 inputs straight into mma.sync's registers. That pairs
// inputs in another order than they lie in, which is the same for both operands and for every row.

#include <cuda_fp8.h>

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/gemm/kernels.h"
#include "engine/ops/cuda/gemm/row_block.cuh"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kWarps = 4;
constexpr int kWarpOutputs = 16;
constexpr int kRowGroups = 4;  // of 8 rows
constexpr int kBlockRows = 8 * kRowGroups;
constexpr int kStepInputs = 4 * kColumnUnit;

template <class T>
__device__ uint4 load_weights(const Weight& weight, int row, int column) {
  if (!weight.is_fp8()) return static_cast<const uint4*>(weight.row(row))[column / kColumnUnit];
  const uint2 codes = static_cast<const uint2*>(weight.row(row))[column / kColumnUnit];
  const float scale = weight.scales_of(row)[column / weight.block_cols];
  const auto widen = [scale](uint32_t pair) {
    const float2 values = __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair & 0xFFFF, __NV_E4M3));
    return pack_pair<T>(values.x * scale, values.y * scale);
  };
  return {widen(codes.x), widen(codes.x >> 16), widen(codes.y), widen(codes.y >> 16)};
}

// Grid: (groups of kBlockRows rows, groups of outputs).
template <class T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    portable_gemm_kernel(const __grid_constant__ LinearArgs args) {
  await_inputs();
  release_successor();
  const RowTile tile = row_block<kBlockRows>(args);
  const int lane = threadIdx.x % kWarpSize;
  const int outputs = args.out.cols;
  const int output = (blockIdx.y * kWarps + threadIdx.x / kWarpSize) * kWarpOutputs + lane / 4;
  if (tile.rows <= 0 || output >= outputs) return;

  const int upper_row = tile.expert * outputs + output;
  const int lower_row = output + 8 < outputs ? upper_row + 8 : upper_row;
  const T* in =
      static_cast<const T*>(args.in.data) + int64_t{tile.first_row + lane / 4} * args.in.cols;
  float sums[kRowGroups][4] = {};
#pragma unroll 4
  for (int first = 0; first < args.in.cols; first += kStepInputs) {
    const int column = first + lane % 4 * kColumnUnit;
    const bool real = column < args.in.cols;
    const uint4 upper = real ? load_weights<T>(args.weight, upper_row, column) : uint4{};
    const uint4 lower = real ? load_weights<T>(args.weight, lower_row, column) : uint4{};
#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      uint4 inputs{};
      if (real && 8 * group + lane / 4 < tile.rows) {
        inputs = *reinterpret_cast<const uint4*>(in + int64_t{8} * group * args.in.cols + column);
      }
      multiply_add<T>(sums[group], {upper.x, lower.x, upper.y, lower.y}, inputs.x, inputs.y);
      multiply_add<T>(sums[group], {upper.z, lower.z, upper.w, lower.w}, inputs.z, inputs.w);
    }
  }
  Matrix out = args.out;
  out.rows = tile.first_row + tile.rows;
  store_transposed_sums<T>(sums, out, tile.first_row, output - lane / 4);
}

}  // namespace

void launch_portable_gemm(CudaDevice& device, const LinearArgs& args) {
  const LaunchShape shape{.grid = dim3(count_row_blocks<kBlockRows>(args),
                                       ceil_div(args.out.cols, kWarps * kWarpOutputs)),
                          .block = kWarps * kWarpSize,
                          .uses_pdl = true};
  with_element_type(args.in.dtype,
                    [&]<class T>(T) { launch(device, portable_gemm_kernel<T>, shape, args); });
}

}  // namespace outrider
