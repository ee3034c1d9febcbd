#pragma once

// The thread that feeds the ring. Weights do not wait for the kernel before this one. A lone thread
// runs slowly, and the copies' "memory" clobbers keep the compiler from hoisting anything out of
// its loop. So whatever can be is worked out beforehand, into members.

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

template <class Shape>
class GemmLoader {
 public:
  __device__ explicit GemmLoader(const GemmRing<Shape>& ring)
      : plan_(ring.plan),
        ring_(ring),
        weights_(ring.plan.weight,
                 ring.plan.rereads_weights ? CachePolicy::read_again() : CachePolicy::read_once()),
        inputs_(ring.plan.in, CachePolicy::read_again()) {}

  __device__ void run() {
    prefetch_description(plan_.in.map);
    prefetch_description(plan_.weight.map);
    if (Shape::kFp8) prefetch_description(plan_.in_scales);
    if (plan_.gemm.awaits_routing()) await_inputs();
    int unit = plan_.first_unit();
    Tile next;
    bool has_next = plan_.find_tile<Shape>(unit, next);
    for (bool is_first = true; has_next; is_first = false) {
      begin(next);
      const int started_runs = is_first ? start_early() : 0;
      unit += plan_.unit_step();
      has_next = plan_.find_tile<Shape>(unit, next);
      await_inputs();
#pragma unroll 1
      for (int run = 0; run < plan_.runs; run += Shape::kRuns, ring_.advance()) {
        if (ring_.lap > 0) ring_.drained().await_phase(ring_.lap - 1);
        if (run >= started_runs) load_weights(ring_, run);
        load_inputs(run);
        if (run == plan_.release_run && !has_next) release_successor();
      }
    }
  }

 private:
  // An expert's rows come in as many boxes as they need. Box rows are then a power of two.
  __device__ void begin(const Tile& tile) {
    const bool grouped = plan_.gemm.routing.present();
    const int rows =
        grouped ? (tile.rows + plan_.in.box_rows - 1) & -plan_.in.box_rows : plan_.stage_rows;
    first_row_ = tile.first_row;
    weight_row_ = tile.weight_row;
    boxed_rows_ = grouped ? rows : 1;
    stage_bytes_ =
        Shape::kWeightBytes +
        Shape::kRuns * (rows * kRunBytes + (Shape::kFp8 ? plan_.stage_rows * sizeof(float) : 0));
  }

  // Fills the ring with weights, and returns how many runs that is.
  __device__ int start_early() {
    int run = 0;
#pragma unroll 1
    for (auto ring = ring_; ring.lap == 0 && run < plan_.runs;
         ring.advance(), run += Shape::kRuns) {
      load_weights(ring, run);
    }
    return run;
  }

  // This opens the stage, for the inputs too. Runs past a row's end arrive as zeros.
  __device__ void load_weights(const GemmRing<Shape>& ring, int first_run) const {
    arrive_expecting(ring.filled(), stage_bytes_);
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      weights_.load(ring.weights(0, panel), Shape::kPanelBytes,
                    weight_row_ + panel * plan_.panel_distance, first_run, ring.filled());
    }
  }

  __device__ void load_inputs(int first_run) const {
    int row = 0;
#pragma unroll 1
    do {
      inputs_.load(ring_.inputs(0) + row * kRunBytes, plan_.stage_rows * kRunBytes,
                   first_row_ + row, first_run, ring_.filled());
      row += plan_.in.box_rows;
    } while (row < boxed_rows_);
    if (Shape::kFp8)
      load_box(ring_.scales(0), {plan_.in_scales, first_run, first_row_}, ring_.filled());
  }

  const GemmPlan& plan_;
  GemmRing<Shape> ring_;
  OperandLoader weights_;
  OperandLoader inputs_;
  // Of the tile in hand.
  int first_row_;
  int weight_row_;
  int boxed_rows_;
  int stage_bytes_;
};

}  // namespace outrider
