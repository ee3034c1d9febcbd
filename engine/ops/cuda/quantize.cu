#include <cfloat>

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, blocks along a row).
template <class T>
__global__ void quantize_kernel(Activations rows) {
  release_successor();
  await_inputs();
  const int cols = rows.values.cols;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kColumnUnit;
  const T* values = static_cast<const T*>(rows.values.data) + int64_t{blockIdx.x} * cols;
  Pack<T> pack{};
  if (column < cols) pack = *reinterpret_cast<const Pack<T>*>(values + column);
  store_fp8(rows.fp8, cols, blockIdx.x, column, pack.values);
}

// A warp takes one row.
template <class T>
__global__ void quantize_weight_kernel(Matrix dense, Weight fp8) {
  const int row = blockIdx.x;
  const int packs = dense.cols / kColumnUnit;
  const auto* values = static_cast<const Pack<T>*>(dense.data) + int64_t{row} * packs;
  float top = 0;
  for (int index = threadIdx.x; index < packs; index += kWarpSize) {
    const Pack<T> pack = values[index];
    for (int i = 0; i < kColumnUnit; ++i) top = fmaxf(top, fabsf(pack.get(i)));
  }
  const float scale = fmaxf(top_of_lanes<kWarpSize>(top) / kFp8Max, FLT_MIN);
  if (threadIdx.x == 0) fp8.scales[row] = scale;
  for (int index = threadIdx.x; index < packs; index += kWarpSize) {
    const Pack<T> pack = values[index];
    const auto pair = [&](int i) { return fp8_pair(pack.get(i) / scale, pack.get(i + 1) / scale); };
    static_cast<uint2*>(fp8.row(row))[index] = {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
  }
}

}  // namespace

void launch_quantize(CudaDevice& device, const Activations& rows) {
  const dim3 grid(rows.values.rows, ceil_div(rows.values.cols, kThreads * kColumnUnit));
  with_element_type(rows.values.dtype, [&]<class T>(T) {
    launch(device, quantize_kernel<T>, {.grid = grid, .block = kThreads, .uses_pdl = true}, rows);
  });
}

void cuda_quantize_weight(Device& device, const Matrix& dense, const Weight& fp8) {
  with_element_type(dense.dtype, [&]<class T>(T) {
    launch(as_cuda(device), quantize_weight_kernel<T>, {.grid = dense.rows, .block = kWarpSize},
           dense, fp8);
  });
}

}  // namespace outrider
