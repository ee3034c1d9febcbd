#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/kernels.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, blocks along a row).
template <class T>
__global__ void glu_kernel(const Pack<T>* gate_up, Pack<T>* out, int packs, Gating gating) {
  release_successor();
  await_inputs();
  const size_t row = blockIdx.x;
  const int index = blockIdx.y * kThreads + threadIdx.x;
  if (index >= packs) return;
  const Pack<T> gate = gate_up[2 * row * packs + index];
  const Pack<T> up = gate_up[(2 * row + 1) * packs + index];
  Pack<T> result;
  for (int i = 0; i < kColumnUnit; ++i) result.set(i, glu_of(gate.get(i), up.get(i), gating));
  out[row * packs + index] = result;
}

// Grid: (rows, or with experts tiles of them; blocks along a row).
template <class T, class Out>
__global__ void add_bias_kernel(LinearArgs args) {
  release_successor();
  await_inputs();
  RowTile tile{0, static_cast<int>(blockIdx.x), 1};
  if (args.routing.present()) {
    if (blockIdx.x >= *args.routing.tile_count) return;
    tile = args.routing.tiles[blockIdx.x];
  }
  const int cols = args.out.cols;
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= cols) return;
  const float bias = static_cast<const T*>(args.bias.data)[tile.expert * cols + column];
  for (int64_t row = tile.first_row; row < tile.first_row + tile.rows; ++row) {
    Out& out = static_cast<Out*>(args.out.data)[row * cols + column];
    out = static_cast<Out>(static_cast<float>(out) + bias);
  }
}

}  // namespace

void launch_add_bias(CudaDevice& device, const LinearArgs& args) {
  const dim3 grid(args.routing.present() ? args.routing.max_tiles() : args.in.rows,
                  ceil_div(args.out.cols, kThreads));
  with_element_type(args.in.dtype, [&]<class T>(T) {
    launch(device,
           args.out.dtype == DType::kFloat32 ? add_bias_kernel<T, float> : add_bias_kernel<T, T>,
           {.grid = grid, .block = kThreads, .uses_pdl = true}, args);
  });
}

void launch_glu(CudaDevice& device, const GluArgs& args) {
  const int packs = args.out.cols / kColumnUnit;
  const dim3 grid(args.out.rows, ceil_div(packs, kThreads));
  with_element_type(args.out.dtype, [&]<class T>(T) {
    launch(device, glu_kernel<T>, {.grid = grid, .block = kThreads, .uses_pdl = true},
           static_cast<const Pack<T>*>(args.gate_up.data), static_cast<Pack<T>*>(args.out.data),
           packs, args.gating);
  });
}

}  // namespace outrider
