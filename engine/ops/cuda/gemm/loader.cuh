#pragma once

// The two threads that feed the ring. The one with the weights does not wait for the kernel before
// this one. A lone thread runs slowly, and the copies' "memory" clobbers keep the compiler from
// hoisting anything out of its loop. So whatever can be is worked out beforehand.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/gemm/plan.cuh"

namespace outrider {

// This thread block's share of an operand that its cluster loads together.
class OperandLoader {
 public:
  __device__ OperandLoader(const GemmOperand& operand, CachePolicy policy)
      : operand_(operand),
        policy_(policy),
        own_row_((blockIdx.x & (operand.row_shares - 1)) * operand.box_rows),
        own_run_((blockIdx.x & (operand.blocks - 1)) / operand.row_shares * operand.own_runs) {}

  // `destination` is for the stage's first run, and the next is `run_bytes` further on.
  __device__ void load(uint32_t destination, int run_bytes, int row, int first_run,
                       PhaseBarrier& filled) const {
    int run = own_run_;
#pragma unroll 1
    do {
      load_box(destination + run * run_bytes + own_row_ * kRunBytes, box(row, first_run + run),
               filled, operand_.blocks, policy_);
      run += operand_.box_runs;
    } while (run < own_run_ + operand_.own_runs);
  }

 private:
  __device__ RunBox box(int row, int run) const {
    return {operand_.map, row + own_row_, operand_.has_whole_runs ? 0 : run * kRunBytes,
            operand_.has_whole_runs ? run : 0};
  }

  const GemmOperand& operand_;
  CachePolicy policy_;
  int own_row_;
  int own_run_;
};

// Calls body(tile, whether it is the last) for this thread block's tiles. Each is looked up while
// the one before it loads.
template <class Shape, class Body>
__device__ void for_each_tile(const GemmPlan& plan, const Body& body) {
  if (plan.gemm.awaits_routing()) await_inputs();
  int unit = plan.first_unit();
  Tile next;
  for (bool has_next = plan.find_tile<Shape>(unit, next); has_next;) {
    const Tile tile = next;
    unit += plan.unit_step();
    has_next = plan.find_tile<Shape>(unit, next);
    body(tile, !has_next);
  }
}

// An expert's rows come in as many boxes as they need. Box rows are then a power of two.
__device__ inline int loaded_rows(const GemmPlan& plan, const Tile& tile) {
  if (!plan.gemm.routing.present()) return plan.stage_rows;
  return (tile.rows + plan.in.box_rows - 1) & -plan.in.box_rows;
}

// This opens each stage, for the inputs too. Runs past a row's end arrive as zeros.
template <class Shape>
__device__ void load_weights(GemmRing<Shape> ring) {
  const GemmPlan& plan = ring.plan;
  const OperandLoader loader(
      plan.weight, plan.rereads_weights ? CachePolicy::read_again() : CachePolicy::read_once());
  prefetch_description(plan.weight.map);
  for_each_tile<Shape>(plan, [&](const Tile& tile, bool) {
    const int stage_bytes =
        Shape::kWeightBytes + Shape::kRuns * (loaded_rows(plan, tile) * kRunBytes +
                                              (Shape::kFp8 ? plan.stage_rows * sizeof(float) : 0));
#pragma unroll 1
    for (int run = 0; run < plan.runs; run += Shape::kRuns, ring.advance()) {
      if (ring.lap > 0) ring.drained().await_phase(ring.lap - 1);
      arrive_expecting(ring.filled(), stage_bytes);
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        loader.load(ring.weights(0, panel), Shape::kPanelBytes,
                    tile.weight_row + panel * plan.panel_distance, run, ring.filled());
      }
    }
  });
}

template <class Shape>
__device__ void load_inputs(GemmRing<Shape> ring) {
  const GemmPlan& plan = ring.plan;
  const OperandLoader loader(plan.in, CachePolicy::read_again());
  prefetch_description(plan.in.map);
  if (Shape::kFp8) prefetch_description(plan.in_scales);
  for_each_tile<Shape>(plan, [&](const Tile& tile, bool is_last) {
    const int boxed_rows = plan.gemm.routing.present() ? loaded_rows(plan, tile) : 1;
    await_inputs();
#pragma unroll 1
    for (int run = 0; run < plan.runs; run += Shape::kRuns, ring.advance()) {
      if (ring.lap > 0) ring.drained().await_phase(ring.lap - 1);
      int row = 0;
#pragma unroll 1
      do {
        loader.load(ring.inputs(0) + row * kRunBytes, plan.stage_rows * kRunBytes,
                    tile.first_row + row, run, ring.filled());
        row += plan.in.box_rows;
      } while (row < boxed_rows);
      if (Shape::kFp8)
        load_box(ring.scales(0), {plan.in_scales, run, tile.first_row}, ring.filled());
      if (run == plan.release_run && is_last) release_successor();
    }
  });
}

}  // namespace outrider
