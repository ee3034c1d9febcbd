#pragma once

// Hopper's four-bit GEMM for many rows. The weights are the wgmma's operand a, which may come from
// registers: so they are widened once, straight from the ring, and the input rows are its columns.
// One thread feeds the ring through the copy engine, and one or two warpgroups widen and multiply.

#include "engine/ops/cuda/four_bit/plan.cuh"
#include "engine/ops/cuda/gemm/loader.cuh"

namespace outrider {

// Weights do not wait for the kernel before this one. Past their edges both operands are zeros.
template <class Shape>
__device__ void load_tiles(FourBitRing<Shape> ring) {
  const FourBitPlan& plan = ring.plan;
  prefetch_description(plan.in.map);
  prefetch_description(plan.weight);
  const OperandLoader inputs(plan.in, CachePolicy::read_again());
  const CachePolicy policy =
      plan.rereads_weights ? CachePolicy::read_again() : CachePolicy::read_once();
  const int tiles = plan.chains.row_tiles;
  const int stage_bytes = Shape::kInputBytes + Shape::kPanels * plan.box_bytes;
  if (plan.gemm.awaits_routing()) await_inputs();
  int started = 0;
  bool is_first = true;
  for (TileWalk<Shape> walk(plan); !walk.is_done(); walk.advance(), is_first = false) {
    const int first_row = walk.rows().first_row;
    const int weight_row = walk.rows().expert * plan.expert_outputs + walk.first_output();
    const auto load_weights = [&](const FourBitRing<Shape>& at, int tile) {
      arrive_expecting(at.filled(), stage_bytes);
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        const int row = (weight_row + panel * plan.panel_distance) / FourBitTile::kRows;
        load_box(at.weights(panel), {plan.weight, tile, 0, row}, at.filled(), 1, policy);
      }
    };
#pragma unroll 1
    for (auto early = ring; is_first && early.lap == 0 && started < tiles;
         early.advance(), started += Shape::kTiles) {
      load_weights(early, started);
    }
    await_inputs();
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile += Shape::kTiles, ring.advance()) {
      if (ring.lap > 0) ring.drained().await_phase(ring.lap - 1);
      if (tile >= started) load_weights(ring, tile);
      inputs.load(ring.inputs(), Shape::kRows * kRunBytes, first_row, tile * kTileRuns,
                  ring.filled());
    }
    started = 0;
  }
}

// One chain. While the tensor cores take four steps from one set of registers, the next four are
// widened into the other.
template <class Shape>
__device__ void multiply_chain(typename Shape::Sums& sums, FourBitRing<Shape>& ring, int warp,
                               int tiles) {
  constexpr int kTurnSteps = kTileSteps / kTileRuns;
  const FourBitPlan& plan = ring.plan;
  uint32_t weights[2][kTurnSteps][4];
  PhaseBarrier* previous = nullptr;
  const auto release_previous = [&] {
    if (threadIdx.x % kWarpSize == 0) previous->arrive();
  };
#pragma unroll
  for (auto& panel : sums) pin(panel);
#pragma unroll 1
  for (int first = 0; first < tiles; first += Shape::kTiles, ring.advance()) {
    const uint64_t inputs = describe_operand(ring.inputs(), 0);
    ring.filled().await_phase(ring.lap);
    typename Shape::Codec codecs[Shape::kPanels];
#pragma unroll
    for (int turn = 0; turn < Shape::kTiles * kTileRuns * Shape::kPanels; ++turn) {
      const int panel = turn % Shape::kPanels;
      const int run = turn / Shape::kPanels;
      if (run % kTileRuns == 0) {
        const int tile = warp * Shape::kTiles + run / kTileRuns;
        codecs[panel].load(ring.weights(panel) + tile * plan.tile_bytes, plan.gemm.weight,
                           plan.layout);
      }
#pragma unroll
      for (int step = 0; step < kTurnSteps; ++step) {
        codecs[panel].widen(run % kTileRuns * kTurnSteps + step, weights[turn % 2][step]);
      }
      pin(weights[turn % 2]);
      open_wgmmas();
#pragma unroll
      for (int step = 0; step < kTurnSteps; ++step) {
        start_wgmma<typename Shape::Codec::T>(
            sums[panel], weights[turn % 2][step],
            moved_on(inputs, run * Shape::kRows * kRunBytes + step * kWgmmaBytes));
      }
      commit_wgmmas();
      await_wgmmas<1>();
      if (turn == 0 && first > 0) release_previous();
    }
    previous = &ring.drained();
  }
  await_wgmmas<0>();
#pragma unroll
  for (auto& panel : sums) pin(panel);
  release_previous();
}

// The sum of a tile's chains so far. A wide tile has no registers for it. An index that the
// compiler cannot follow then keeps it in local memory.
template <class Shape>
class EarlierChains {
 public:
  __device__ void keep(const typename Shape::Sums& sums) {
    const int first = first_index();
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      const float(&four)[4] = sums[i / kOctets][i % kOctets];
      fours_[first + i] = {four[0], four[1], four[2], four[3]};
    }
  }

  __device__ void add_to(typename Shape::Sums& sums) const {
    const int first = first_index();
#pragma unroll
    for (int i = 0; i < kFours; ++i) add_four(sums[i / kOctets][i % kOctets], fours_[first + i]);
  }

 private:
  static constexpr int kOctets = Shape::kRows / 8;
  static constexpr int kFours = Shape::kSums / 4;

  __device__ static int first_index() {
    int index = 0;
    if constexpr (Shape::kSums > 16) asm volatile("" : "+r"(index));
    return index;
  }

  float4 fours_[kFours];
};

template <class Shape>
__device__ void multiply_tiles(FourBitRing<Shape> ring, int warp) {
  const FourBitPlan& plan = ring.plan;
  if (plan.gemm.awaits_routing()) await_inputs();
  // The votes tell the compiler that no lane diverges.
  for (TileWalk<Shape> walk(plan); !__any_sync(kAllLanes, walk.is_done()); walk.advance()) {
    const LaneOutputs<typename Shape::Codec, Shape::kPanels> outputs(
        plan.gemm,
        {walk.rows(), walk.first_output() + warp * FourBitTile::kRows, plan.panel_distance});
    await_inputs();
    release_successor();
    const int tiles = plan.chains.row_tiles;
    typename Shape::Sums sums;
    EarlierChains<Shape> earlier;
#pragma unroll 1
    for (int first = 0;;) {
      memset(sums, 0, sizeof(sums));
      multiply_chain(sums, ring, warp, min(plan.chains.tiles, tiles - first));
      if (first > 0) earlier.add_to(sums);
      first += plan.chains.tiles;
      if (first >= tiles) break;
      earlier.keep(sums);
    }
    outputs.store(sums);
  }
  await_inputs();  // in case it had no tile
}

template <class Shape>
__global__ void __launch_bounds__(2 * kWarpgroupThreads + Shape::kLoaderThreads, 1)
    four_bit_kernel(const __grid_constant__ FourBitPlan plan) {
  if constexpr (kHasWarpgroups) {
    extern __shared__ __align__(1024) std::byte memory[];
    __shared__ GemmBarriers barriers;
    if (plan.gemm.may_release_at_once()) release_successor();
    if (threadIdx.x < plan.stages) {
      barriers.filled[threadIdx.x].initialise(1);
      barriers.drained[threadIdx.x].initialise(plan.warps);
      publish_to_warpgroups();
    }
    __syncthreads();
    const FourBitRing<Shape> ring{plan, shared_address(memory), barriers};
    const int warp = uniform(threadIdx.x / kWarpSize);
    if (warp >= plan.warps) {
      if constexpr (Shape::kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp == plan.warps && is_elected()) load_tiles(ring);
      __syncwarp();
    } else {
      if constexpr (Shape::kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      multiply_tiles(ring, warp);
    }
  }
}

template <class Shape>
bool launch_if_tiled_so(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling) {
  if (tiling.rows != Shape::kRows || tiling.panels != Shape::kPanels) return false;
  const FourBitPlan plan = plan_four_bit<Shape>(gemm, tiling);
  const int row_units =
      gemm.routing.present() ? std::min(plan.row_units, gemm.routing.pairs()) : plan.row_units;
  const int shared_bytes = plan.stages * (Shape::kInputBytes + Shape::kPanels * plan.panel_bytes);
  launch(device, four_bit_kernel<Shape>,
         {.grid = std::min(row_units * plan.column_units, device.multiprocessors()),
          .block = plan.warps * kWarpSize + Shape::kLoaderThreads,
          .shared_bytes = static_cast<size_t>(shared_bytes),
          .uses_pdl = true},
         plan);
  return true;
}

template <class T>
void launch_four_bit(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling) {
  with_codec<T>(gemm.weight, [&]<class Codec>(CodecKind<Codec>) {
    const auto with_rows = [&]<int... kRows>() {
      return ((launch_if_tiled_so<FourBitShape<Codec, kRows, 1>>(device, gemm, tiling) ||
               launch_if_tiled_so<FourBitShape<Codec, kRows, 2>>(device, gemm, tiling)) ||
              ...);
    };
    ensure(with_rows.template operator()<32, 64, 128>(), "no four-bit kernel has this tiling");
  });
}

}  // namespace outrider
