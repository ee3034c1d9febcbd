// The four-bit GEMM for many rows, on GPUs without Hopper's instructions. A thread block walks
// along the inputs a tile at a time, with a ring of stages that its threads fill together. Each
// warp widens its own 16 outputs of each panel, and multiplies them by all the block's rows.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/four_bit/kernels.h"
#include "engine/ops/cuda/four_bit/outputs.cuh"
#include "engine/ops/cuda/gemm/row_block.cuh"

namespace outrider {
namespace {

constexpr int kRowChunks = FourBitTile::kCols / kColumnUnit;
constexpr int kMaxTileBytes = FourBitTile{true, 4}.bytes();

constexpr int kRows = 64;
constexpr int kOctets = kRows / 8;
constexpr int kPanels = 2;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStages = 3;
constexpr int kPanelOutputs = kWarps * FourBitTile::kRows;

using Sums = float[kPanels][kOctets][4];

struct alignas(128) Stage {
  uint4 inputs[kRows * kRowChunks];  // laid out by swizzled<kRowChunks>()
  std::byte tiles[kWarps][kPanels][kMaxTileBytes];
};

struct PortablePlan {
  Gemm gemm;
  FourBitTile layout;
  FourBitChains chains;
  int block_outputs;
  int panel_distance;
};

__device__ void copy_stage(Stage& stage, const PortablePlan& plan, const WarpPlace& place,
                           int tile) {
  const Matrix& in = plan.gemm.in;
  const Weight& weight = plan.gemm.weight;
  const int chunk = threadIdx.x % kRowChunks;
  const int column = tile * FourBitTile::kCols + chunk * kColumnUnit;
#pragma unroll
  for (int first = 0; first < kRows; first += kThreads / kRowChunks) {
    const int row = first + threadIdx.x / kRowChunks;
    if (row >= place.rows.rows) break;  // nobody stores those rows' sums
    copy_chunk(shared_address(stage.inputs) + swizzled<kRowChunks>(row, chunk),
               static_cast<const uint16_t*>(in.data) +
                   int64_t{place.rows.first_row + row} * in.cols +
                   min(column, in.cols - kColumnUnit),
               column < in.cols);
  }
  const int outputs = plan.gemm.gated ? 2 * plan.gemm.out.cols : plan.gemm.out.cols;
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    const int row = place.rows.expert * outputs +
                    min(place.first_output + panel * place.panel_distance, outputs - 1);
    const std::byte* source =
        static_cast<const std::byte*>(weight.data) +
        (int64_t{row / FourBitTile::kRows} * plan.chains.row_tiles + tile) * plan.layout.bytes();
#pragma unroll
    for (int first = 0; first < kMaxTileBytes; first += kWarpSize * kChunkBytes) {
      const int byte = first + threadIdx.x % kWarpSize * kChunkBytes;
      if (byte >= plan.layout.bytes()) break;
      copy_chunk(shared_address(stage.tiles[threadIdx.x / kWarpSize][panel] + byte), source + byte);
    }
  }
}

template <class Codec>
__device__ void multiply_stage(Sums& sums, const Stage& stage, const PortablePlan& plan) {
  const int lane = threadIdx.x % kWarpSize;
  Codec codecs[kPanels];
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    codecs[panel].load(shared_address(stage.tiles[threadIdx.x / kWarpSize][panel]),
                       plan.gemm.weight, plan.layout);
  }
#pragma unroll
  for (int step = 0; step < kTileSteps; step += 2) {
    uint32_t weights[2][kPanels][4];
#pragma unroll
    for (int i = 0; i < 2 * kPanels; ++i) codecs[i / 2].widen(step + i % 2, weights[i % 2][i / 2]);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      uint32_t inputs[4];
      load_matrices(inputs, shared_address(stage.inputs) +
                                swizzled<kRowChunks>(8 * octet + lane % 8, 2 * step + lane / 8));
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        multiply_add<typename Codec::T>(sums[i / 2][octet], weights[i % 2][i / 2],
                                        inputs[i % 2 * 2], inputs[i % 2 * 2 + 1]);
      }
    }
  }
}

// Grid: (blocks of rows, blocks of outputs).
template <class Codec>
__global__ void __launch_bounds__(kThreads)
    portable_four_bit_kernel(const __grid_constant__ PortablePlan plan) {
  extern __shared__ __align__(128) std::byte memory[];
  auto* stages = reinterpret_cast<Stage*>(memory);
  await_inputs();
  release_successor();
  const WarpPlace place{row_block<kRows>(plan.gemm),
                        static_cast<int>(blockIdx.y * plan.block_outputs +
                                         threadIdx.x / kWarpSize * FourBitTile::kRows),
                        plan.panel_distance};
  if (place.rows.rows <= 0) return;
  const LaneOutputs<Codec, kPanels> outputs(plan.gemm, place);
  const int tiles = plan.chains.row_tiles;
  const auto copy = [&](int tile) {
    if (tile < tiles) copy_stage(stages[tile % kStages], plan, place, tile);
    commit_copies();
  };
#pragma unroll 1
  for (int tile = 0; tile < kStages - 1; ++tile) copy(tile);
  Sums totals = {};
  for (int first = 0; first < tiles; first += plan.chains.tiles) {
    Sums sums = {};
    for (int tile = first; tile < min(tiles, first + plan.chains.tiles); ++tile) {
      await_copies<kStages - 2>();
      __syncthreads();
      copy(tile + kStages - 1);
      multiply_stage<Codec>(sums, stages[tile % kStages], plan);
    }
#pragma unroll
    for (int i = 0; i < kPanels * kOctets * 4; ++i) {
      totals[i / 4 / kOctets][i / 4 % kOctets][i % 4] +=
          sums[i / 4 / kOctets][i / 4 % kOctets][i % 4];
    }
  }
  outputs.store(totals);
}

template <class Codec>
void launch_blocks(CudaDevice& device, const Gemm& gemm) {
  const PortablePlan plan{gemm, gemm.weight.tile(), FourBitChains(gemm.weight),
                          kPanelOutputs * (gemm.gated ? 1 : kPanels),
                          gemm.gated ? gemm.out.cols : kPanelOutputs};
  launch(device, portable_four_bit_kernel<Codec>,
         {.grid = dim3(count_row_blocks<kRows>(gemm), ceil_div(gemm.out.cols, plan.block_outputs)),
          .block = kThreads,
          .shared_bytes = kStages * sizeof(Stage),
          .uses_pdl = true},
         plan);
}

}  // namespace

void launch_portable_four_bit(CudaDevice& device, const Gemm& gemm) {
  with_element_type(gemm.in.dtype, [&]<class T>(T) {
    with_codec<T>(gemm.weight,
                  [&]<class Codec>(CodecKind<Codec>) { launch_blocks<Codec>(device, gemm); });
  });
}

}  // namespace outrider
