#pragma once

// What the roles in Hopper's four-bit kernel share: the tiles, and the ring of pipeline stages.

#include "engine/ops/cuda/four_bit/kernels.h"
#include "engine/ops/cuda/four_bit/outputs.cuh"
#include "engine/ops/cuda/gemm/plan.cuh"

namespace outrider {

inline constexpr int kTileRuns = 2 * FourBitTile::kCols / kRunBytes;  // of an input row

// The compiled part of a FourBitTiling.
template <class CodecType, int Rows, int Panels>
struct FourBitShape {
  using Codec = CodecType;
  static constexpr int kRows = Rows;
  static constexpr int kPanels = Panels;
  static constexpr int kTiles = Rows <= 32 ? 2 : 1;  // along the inputs, in a stage
  static constexpr int kInputBytes = kTiles * kTileRuns * Rows * kRunBytes;
  static constexpr int kSums = Panels * Rows / 2;  // of a thread
  // As in TileShape.
  static constexpr bool kMovesRegisters = kSums > 64;
  static constexpr int kLoaderThreads = kMovesRegisters ? kWarpgroupThreads : kWarpSize;

  using Sums = float[Panels][Rows / 8][4];
};

struct FourBitPlan {
  GemmOperand in;
  CUtensorMap weight;
  Gemm gemm;
  FourBitTile layout;
  FourBitChains chains;
  int warps;  // that multiply
  int row_units;
  int column_units;
  int tile_outputs;
  int panel_distance;  // in rows of the weight
  int expert_outputs;
  int panel_bytes;
  int tile_bytes;
  int box_bytes;  // of a panel, without its padding
  int stages;
  bool rereads_weights;
};

template <class Shape>
FourBitPlan plan_four_bit(const Gemm& gemm, const FourBitTiling& tiling) {
  const Weight& weight = gemm.weight;
  const int panel_outputs = tiling.warpgroups * kWarpgroupRows;
  FourBitPlan plan{.gemm = gemm,
                   .layout = weight.tile(),
                   .chains = FourBitChains(weight),
                   .warps = tiling.warpgroups * kWarpgroupWarps,
                   .tile_outputs = panel_outputs * (gemm.gated ? 1 : Shape::kPanels),
                   .panel_distance = gemm.gated ? gemm.out.cols : panel_outputs,
                   .expert_outputs = weight.outputs()};
  const Routing& routing = gemm.routing;
  plan.row_units = routing.present() ? routing.max_tiles() : ceil_div(gemm.in.rows, Shape::kRows);
  plan.column_units = ceil_div(gemm.out.cols, plan.tile_outputs);
  plan.rereads_weights = usual_tile_rows(gemm) > Shape::kRows;
  plan.tile_bytes = plan.layout.bytes();
  plan.box_bytes = plan.warps * Shape::kTiles * plan.tile_bytes;
  plan.panel_bytes = round_up(plan.box_bytes, 128);
  const int room = max_shared_bytes() - kBarrierBytes;
  plan.stages = std::clamp(room / (Shape::kInputBytes + Shape::kPanels * plan.panel_bytes), 2,
                           kMaxRingStages);
  plan.in = plan_operand(gemm.in.data, gemm.in.rows, gemm.in.row_bytes(), Shape::kTiles * kTileRuns,
                         Shape::kRows, 1);
  plan.weight = make_four_bit_tensor_map(weight, plan.warps, Shape::kTiles);
  return plan;
}

// Shared memory holds the stages' inputs, and then their weights.
template <class Shape>
struct FourBitRing {
  const FourBitPlan& plan;
  uint32_t memory;
  GemmBarriers& barriers;
  int stage = 0;
  int lap = 0;

  __device__ uint32_t inputs() const { return memory + stage * Shape::kInputBytes; }
  __device__ uint32_t weights(int panel) const {
    return memory + plan.stages * Shape::kInputBytes +
           (stage * Shape::kPanels + panel) * plan.panel_bytes;
  }
  __device__ PhaseBarrier& filled() const { return barriers.filled[stage]; }
  __device__ PhaseBarrier& drained() const { return barriers.drained[stage]; }

  __device__ void advance() {
    if (++stage < plan.stages) return;
    stage = 0;
    ++lap;
  }
};

// The tiles of one thread block, in turn. An expert with more rows than a tile takes several turns.
template <class Shape>
class TileWalk {
 public:
  __device__ explicit TileWalk(const FourBitPlan& plan) : plan_(plan), unit_(blockIdx.x) { open(); }

  __device__ bool is_done() const { return left_.rows <= 0; }
  __device__ RowTile rows() const {
    return {left_.expert, left_.first_row, min(left_.rows, Shape::kRows)};
  }
  __device__ int first_output() const { return first_output_; }

  __device__ void advance() {
    left_.first_row += Shape::kRows;
    left_.rows -= Shape::kRows;
    if (left_.rows > 0) return;
    unit_ += gridDim.x;
    open();
  }

 private:
  // Dense tiles that run at the same time share their weights, which so are read from memory once.
  __device__ void open() {
    left_ = {};
    if (unit_ >= plan_.row_units * plan_.column_units) return;
    const Routing& routing = plan_.gemm.routing;
    if (routing.present()) {
      const int listed = unit_ / plan_.column_units;
      const int count = read_early(routing.tile_count);
      const int4 words = read_early(reinterpret_cast<const int4*>(routing.tiles) + listed);
      left_ = {words.x, words.y, listed < count ? words.z : 0};
      first_output_ = unit_ % plan_.column_units * plan_.tile_outputs;
    } else {
      const int first_row = unit_ % plan_.row_units * Shape::kRows;
      left_ = {0, first_row, min(Shape::kRows, plan_.gemm.in.rows - first_row)};
      first_output_ = unit_ / plan_.row_units * plan_.tile_outputs;
    }
  }

  const FourBitPlan& plan_;
  int unit_;
  RowTile left_;
  int first_output_ = 0;
};

}  // namespace outrider
