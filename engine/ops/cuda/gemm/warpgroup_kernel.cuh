#pragma once

// Hopper's GEMM for FP8 weights, for experts, and for a few dozen rows in 16 bits. Thread blocks
// stay resident and take tiles in turn. In each, two threads feed a ring of stages through the copy
// engine (loader.cuh), and one or two warpgroups multiply (multiply.cuh) and store (epilogue.cuh).

#include "engine/ops/cuda/gemm/kernels.h"
#include "engine/ops/cuda/gemm/loader.cuh"
#include "engine/ops/cuda/gemm/multiply.cuh"

namespace outrider {

template <class Shape>
__device__ void multiply_tiles(GemmRing<Shape> ring, int warpgroup) {
  const GemmPlan& plan = ring.plan;
  if (plan.gemm.awaits_routing()) await_inputs();
  Tile tile;
  GroupTops tops(ring.tail(), ring.barriers.tops_arrived);
  // The vote tells the compiler that no lane diverges, so that it keeps addresses in uniform
  // registers.
  for (int unit = plan.first_unit(); __all_sync(kAllLanes, plan.find_tile<Shape>(unit, tile));
       unit += plan.unit_step()) {
    const std::conditional_t<Shape::kSwappedRows == 0, GemmEpilogue<Shape>, SwappedEpilogue<Shape>>
        epilogue(plan, tile);
    BlockScales<Shape> block_scales(plan, tile);
    await_inputs();
    if (plan.release_run < 0) release_successor();
    typename Shape::Sums sums = {};
    const Relay<Shape> relay(ring, warpgroup);
    if constexpr (Shape::kFp8 && Shape::kSwappedRows > 0) {
      multiply_fp8_swapped(sums, ring, block_scales, relay);
    } else if constexpr (Shape::kFp8) {
      multiply_fp8(sums, ring, block_scales, warpgroup);
    } else {
      multiply_16bit(sums, ring, warpgroup);
    }
    if (!relay.has_result()) break;
    if constexpr (Shape::kSwappedRows > 0) {
      epilogue.store(sums, tops);
    } else {
      epilogue.store(sums);
    }
  }
  await_inputs();  // in case it had no tile
}

template <class Shape>
__global__ void __launch_bounds__(Shape::kMaxThreads, 1)
    warpgroup_gemm_kernel(const __grid_constant__ GemmPlan plan) {
  if constexpr (kHasWarpgroups) {
    extern __shared__ __align__(1024) std::byte memory[];
    __shared__ GemmBarriers barriers;
    if (plan.gemm.may_release_at_once() && plan.release_run < 0) release_successor();
    if (threadIdx.x < plan.stages) {
      barriers.filled[threadIdx.x].initialise(1);
      barriers.drained[threadIdx.x].initialise(plan.cluster * Shape::kWarpgroups * kWarpgroupWarps);
      if (Shape::kSwappedRows > 0 && threadIdx.x < 2)
        barriers.tops_arrived[threadIdx.x].initialise(1);
      publish_to_warpgroups();
    }
    plan.launched_cluster > 1 ? synchronise_cluster() : __syncthreads();
    const GemmRing<Shape> ring{
        plan, uniform(shared_address(memory)),
        *static_cast<GemmBarriers*>(__cvta_shared_to_generic(uniform(shared_address(&barriers))))};
    const int warp = uniform(threadIdx.x / kWarpSize);
    const int warpgroup = warp / kWarpgroupWarps;
    if (warpgroup == Shape::kWarpgroups + (Shape::kCanRelay && plan.relays)) {
      if constexpr (Shape::kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp % kWarpgroupWarps == 0 && is_elected()) load_weights(ring);
      if (warp % kWarpgroupWarps == 1 && is_elected()) load_inputs(ring);
      __syncwarp();
    } else {
      if constexpr (Shape::kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      multiply_tiles(ring, warpgroup);
    }
    // Others may still arrive at this block's barriers.
    if (plan.cluster > 1) synchronise_cluster();
  }
}

// Launches the kernel if the tiling is of this shape.
template <class Shape>
bool launch_if_tiled_so(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  if (tiling.warpgroups != Shape::kWarpgroups || tiling.panel != Shape::kPanel ||
      tiling.panels != Shape::kPanels || tiling.swapped_rows != Shape::kSwappedRows) {
    return false;
  }
  const GemmPlan plan = plan_gemm<Shape>(gemm, tiling, device.multiprocessors());
  launch(device, warpgroup_gemm_kernel<Shape>,
         {.grid = plan.blocks,
          .block = (Shape::kWarpgroups + plan.relays) * kWarpgroupThreads + Shape::kLoaderThreads,
          .shared_bytes = static_cast<size_t>(plan.shared_bytes),
          .uses_pdl = true,
          .cluster_blocks = static_cast<unsigned>(plan.launched_cluster)},
         plan);
  return true;
}

template <class Element, int kPanels>
bool launch_with_panels(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  const auto with_warpgroups = [&]<int kWarpgroups>() {
    return launch_if_tiled_so<TileShape<Element, kWarpgroups, 32, kPanels>>(device, gemm, tiling) ||
           launch_if_tiled_so<TileShape<Element, kWarpgroups, 64, kPanels>>(device, gemm, tiling) ||
           launch_if_tiled_so<TileShape<Element, kWarpgroups, 128, kPanels>>(device, gemm, tiling);
  };
  return with_warpgroups.template operator()<1>() || with_warpgroups.template operator()<2>();
}

}  // namespace outrider
