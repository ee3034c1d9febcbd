// A GEMM for many rows on Hopper, which can apply a GLU to its sums before they leave the
// registers. Pairs of blocks stay resident and take tiles in turn. The two blocks of a pair have
// different rows and the same outputs, so each loads half of the weights for both. In a block, one
// thread feeds a ring of stages, and two warpgroups multiply.

#include <algorithm>

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/box_copy.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/warpgroup.cuh"

// For other GPUs the kernel is empty, and nothing calls its parts.
#pragma nv_diag_suppress declared_but_not_referenced

namespace outrider {
namespace {

constexpr int kPairBlocks = 2;
constexpr int kMultiplyingWarps = 2 * kWarpgroupWarps;
constexpr int kThreads = (kMultiplyingWarps + 1) * kWarpSize;
constexpr int kWarpRows = 16;
constexpr int kStages = 4;

// A stage holds three panels: the block's rows of the input, and each half of a tile's weights.
constexpr int kPanelRows = kMultiplyingWarps * kWarpRows;
constexpr int kRowBytes = 2 * kBoxColumns;
constexpr int kPanelBytes = kPanelRows * kRowBytes;
constexpr int kStageBytes = (1 + kPairBlocks) * kPanelBytes;
constexpr int kTileRows = kPairBlocks * kPanelRows;
constexpr int kTileWeights = kPairBlocks * kPanelRows;

// After the ring, each warp has two boxes through which its outputs leave.
constexpr int kOutBoxBytes = kWarpRows * kRowBytes;
constexpr int kSharedBytes = kStages * kStageBytes + kMultiplyingWarps * 2 * kOutBoxBytes;

using Sums = float[kTileWeights / 8][4];

struct TiledGemm {
  CUtensorMap in;
  CUtensorMap weight;
  CUtensorMap out;
  int inputs;
  int row_tiles;
  int tiles;
  int tile_outputs;
  int half_distance;  // in the weight's rows, from a tile's first half to its second
  Gating gating;

  // Tiles that run at the same time share their weights, which so are read from memory once.
  __device__ int first_row(int tile) const {
    return tile % row_tiles * kTileRows + blockIdx.x % kPairBlocks * kPanelRows;
  }
  __device__ int first_output(int tile) const { return tile / row_tiles * tile_outputs; }
};

struct RingBarriers {
  PhaseBarrier filled[kStages];
  PhaseBarrier drained[kStages];
};

struct StageRing {
  uint32_t memory;
  RingBarriers& barriers;
  unsigned turn = 0;

  __device__ int lap() const { return turn / kStages; }
  __device__ uint32_t inputs() const { return memory + turn % kStages * kStageBytes; }
  __device__ uint32_t weights() const { return inputs() + kPanelBytes; }
  __device__ PhaseBarrier& filled() const { return barriers.filled[turn % kStages]; }
  __device__ PhaseBarrier& drained() const { return barriers.drained[turn % kStages]; }

  // Tells both blocks of the pair that this warp is done with the stage before this one.
  __device__ void release_previous() const {
    const int lane = threadIdx.x % kWarpSize;
    if (lane < kPairBlocks) arrive_in_block(barriers.drained[(turn - 1) % kStages], lane);
  }
};

__device__ void load_tile(const TiledGemm& gemm, int tile, StageRing& ring) {
  const int half = blockIdx.x % kPairBlocks;
  const int row = gemm.first_row(tile);
  const int weight_row = gemm.first_output(tile) + half * gemm.half_distance;
  for (int column = 0; column < gemm.inputs; column += kBoxColumns, ++ring.turn) {
    if (ring.lap() > 0) ring.drained().await_phase(ring.lap() - 1);
    arrive_expecting(ring.filled(), kStageBytes);
    load_box_for_pair(ring.weights() + half * kPanelBytes, {gemm.weight, weight_row, column},
                      ring.filled());
    load_box(ring.inputs(), {gemm.in, row, column}, ring.filled());
  }
}

template <class T>
__device__ void multiply_tile(Sums& sums, int inputs, int warpgroup, StageRing& ring) {
  const int own_rows = warpgroup * kWarpgroupWarps * kWarpRows * kRowBytes;
  pin(sums);
  for (int column = 0; column < inputs; column += kBoxColumns, ++ring.turn) {
    ring.filled().await_phase(ring.lap());
    open_wgmmas();
#pragma unroll
    for (int offset = 0; offset < kRowBytes; offset += 2 * kChunkBytes) {
      start_wide_product<T>(sums, describe_operand(ring.inputs() + own_rows, offset),
                            describe_operand(ring.weights(), offset), column + offset > 0);
    }
    commit_wgmmas();
    await_wgmmas<1>();
    if (column > 0) ring.release_previous();
  }
  await_wgmmas<0>();
  pin(sums);
  ring.release_previous();
}

// The two neighbouring outputs that a lane has from `element` on in a group of 8 columns. A gate
// and its up are rounded first, as they are when they pass through memory.
template <class T, bool kGated>
__device__ uint32_t output_pair(const Sums& sums, int group, int element, const Gating& gating) {
  const auto pair_of = [&](int from) {
    return pack_pair<T>(sums[from][element], sums[from][element + 1]);
  };
  if constexpr (kGated) {
    const float2 gates = unpack_pair<T>(pair_of(group));
    const float2 ups = unpack_pair<T>(pair_of(group + kPanelRows / 8));
    return pack_pair<T>(glu_of(gates.x, ups.x, gating), glu_of(gates.y, ups.y, gating));
  } else {
    return pair_of(group);
  }
}

template <class T, bool kGated>
__device__ void store_rows(const Sums& sums, const Box& first, uint32_t boxes,
                           const Gating& gating) {
  constexpr int kBoxGroups = kBoxColumns / 8;
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int number = 0; number < (kGated ? kPanelRows : kTileWeights) / kBoxColumns; ++number) {
    const uint32_t box = boxes + number % 2 * kOutBoxBytes;
    if (lane == 0) await_box_stores<1>();
    __syncwarp();
#pragma unroll
    for (int group = 0; group < kBoxGroups; group += 2) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] =
            output_pair<T, kGated>(sums, number * kBoxGroups + group + i / 2, i % 2 * 2, gating);
      }
      store_matrices(box + swizzled<kBoxGroups>(lane % 16, group + lane / 16), pairs);
    }
    publish_to_warpgroups();
    __syncwarp();
    if (lane == 0) store_box({first.matrix, first.row, first.column + number * kBoxColumns}, box);
  }
}

template <class T, bool kGated>
__device__ void take_tiles(const TiledGemm& gemm, StageRing ring) {
  const int warp = uniform(threadIdx.x / kWarpSize);
  const int first_tile = blockIdx.x / kPairBlocks;
  const int pairs = gridDim.x / kPairBlocks;
  if (warp == kMultiplyingWarps) {
    if (threadIdx.x % kWarpSize != 0) return;
    for (int tile = first_tile; tile < gemm.tiles; tile += pairs) load_tile(gemm, tile, ring);
    return;
  }
  const uint32_t boxes = ring.memory + kStages * kStageBytes + warp * 2 * kOutBoxBytes;
  Sums sums = {};
  for (int tile = first_tile; tile < gemm.tiles; tile += pairs) {
    multiply_tile<T>(sums, gemm.inputs, warp / kWarpgroupWarps, ring);
    const int row = gemm.first_row(tile) + warp * kWarpRows;
    store_rows<T, kGated>(sums, {gemm.out, row, gemm.first_output(tile)}, boxes, gemm.gating);
  }
  await_box_stores<0>();
}

template <class T, bool kGated>
__global__ void __launch_bounds__(kThreads, 1)
    tiled_linear_kernel(const __grid_constant__ TiledGemm gemm) {
  if constexpr (kHasWarpgroups) {
    extern __shared__ __align__(1024) std::byte memory[];
    __shared__ RingBarriers barriers;
    release_successor();
    if (threadIdx.x < kStages) {
      barriers.filled[threadIdx.x].initialise(1);
      barriers.drained[threadIdx.x].initialise(kPairBlocks * kMultiplyingWarps);
      publish_to_warpgroups();
    }
    synchronise_cluster();
    await_inputs();
    take_tiles<T, kGated>(gemm, {shared_address(memory), barriers});
    __syncwarp();
    synchronise_cluster();  // the other block may still arrive at this one's barriers
  }
}

template <bool kGated>
void launch_tiles(CudaDevice& device, const LinearArgs& args, const Matrix& out) {
  const int row_tiles = ceil_div(args.in.rows, kTileRows);
  const TiledGemm gemm{.in = make_tensor_map(args.in, kPanelRows),
                       .weight = make_tensor_map(args.weight.matrix(), kPanelRows),
                       .out = make_tensor_map(out, kWarpRows),
                       .inputs = args.in.cols,
                       .row_tiles = row_tiles,
                       .tiles = row_tiles * ceil_div(args.weight.rows, kTileWeights),
                       .tile_outputs = kGated ? kPanelRows : kTileWeights,
                       .half_distance = kGated ? out.cols : kPanelRows,
                       .gating = args.gating};
  const int pairs = std::min(gemm.tiles, device.multiprocessors() / kPairBlocks);
  const LaunchShape shape{.grid = pairs * kPairBlocks,
                          .block = kThreads,
                          .shared_bytes = kSharedBytes,
                          .uses_pdl = true,
                          .cluster_blocks = kPairBlocks};
  with_element_type(
      out.dtype, [&]<class T>(T) { launch(device, tiled_linear_kernel<T, kGated>, shape, gemm); });
}

}  // namespace

bool has_tiled_linear() {
  cudaFuncAttributes kernel;
  check(cudaFuncGetAttributes(&kernel, tiled_linear_kernel<__half, false>));
  return kernel.sharedSizeBytes > 0;  // without Hopper's instructions it is empty
}

void launch_tiled_linear(CudaDevice& device, const LinearArgs& args) {
  launch_tiles<false>(device, args, args.out);
}

void launch_tiled_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out) {
  launch_tiles<true>(device, args, out);
}

}  // namespace outrider
