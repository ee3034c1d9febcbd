#pragma once

// What the two roles in Hopper's GEMM kernel share: the tiles, and the ring of pipeline stages.

#include <algorithm>
#include <bit>

#include "core/cuda/launch.cuh"
#include "core/cuda/shared_memory.h"
#include "engine/ops/cuda/box_copy.cuh"
#include "engine/ops/cuda/gemm/group_tops.cuh"
#include "engine/ops/cuda/gemm/tiling.h"
#include "engine/ops/cuda/gemm/wgmma.cuh"

namespace outrider {

// A run is this much of a row: one box of the copy engine, and in FP8 one group with its scale.
inline constexpr int kRunBytes = 128;
inline constexpr int kWarpgroupRows = 64;
inline constexpr int kMaxRingStages = 12;

// The compiled part of a GemmTiling.
template <class ElementType, int Warpgroups, int Panel, int Panels, int SwappedRows = 0>
struct TileShape {
  using Element = ElementType;
  static constexpr bool kFp8 = std::is_same_v<Element, Fp8>;
  static constexpr int kWarpgroups = Warpgroups;
  static constexpr int kSwappedRows = SwappedRows;
  static constexpr int kRows = SwappedRows > 0 ? SwappedRows : Warpgroups* kWarpgroupRows;
  static constexpr int kPanel = Panel;
  static constexpr int kPanels = Panels;
  static constexpr int kRuns = std::max(1, 128 / (Panel * Panels));  // in a stage
  static constexpr int kPanelBytes = Panel * kRunBytes;
  static constexpr int kWeightBytes = kRuns * Panels * kPanelBytes;
  static constexpr int kScaleBytes = kFp8 ? round_up<int>(kRuns * kRows * sizeof(float), 128) : 0;
  // What a wgmma may read past the last stage.
  static constexpr int kSlackBytes = SwappedRows > 0 ? (kWarpgroupRows - Panel) * kRunBytes : 0;
  // The widest tile needs more registers than its warps can start with, and takes them from a whole
  // warpgroup of loaders.
  static constexpr bool kMovesRegisters = kFp8 && Warpgroups * Panel * Panels == 512;
  static constexpr int kLoaderThreads = kMovesRegisters ? kWarpgroupThreads : 2 * kWarpSize;
  static constexpr int kSums = Panels * (SwappedRows > 0 ? SwappedRows : Panel) / 2;  // of a thread
  static constexpr bool kCanRelay = kFp8 && SwappedRows > 0;
  static constexpr int kMaxThreads =
      (kCanRelay ? 2 : Warpgroups) * kWarpgroupThreads + kLoaderThreads;

  using Sums = float[Panels][(SwappedRows > 0 ? SwappedRows : Panel) / 8][4];
};

struct Tile {
  int first_row;
  int rows;  // may be none, where a cluster hangs over the edge
  int first_output;
  int weight_row;
};

// How one operand gets into a stage. Issuing a copy takes as long as receiving several kilobytes,
// so one box holds as many runs as it can. A cluster's blocks share out the runs, and then the
// rows.
struct GemmOperand {
  CUtensorMap map;
  bool
      has_whole_runs;  // otherwise the map has one run for a whole row, and so clips its ragged end
  int blocks;          // that receive each copy
  int row_shares;
  int own_runs;
  int box_rows;
  int box_runs;
};

struct GemmBarriers {
  PhaseBarrier filled[kMaxRingStages];
  PhaseBarrier drained[kMaxRingStages];
  GroupTops::Barriers tops_arrived;
  uint32_t sinks[2 * kWarpgroupWarps];  // for await_shared_loads()
};
// Static shared memory comes in units of the ring's alignment.
inline constexpr int kBarrierBytes = 1024;
static_assert(sizeof(GemmBarriers) <= kBarrierBytes);

struct GemmPlan {
  GemmOperand in;
  GemmOperand weight;
  CUtensorMap in_scales;
  Gemm gemm;
  int cluster;           // a power of two
  int launched_cluster;  // the same, or the swapped tiles that make up an FP8 group
  int row_blocks;        // of a cluster; they share weights
  int column_blocks;     // of a cluster; they share input rows
  int row_units;         // a unit is the tiles of one cluster
  int column_units;
  int tile_outputs;
  int panel_distance;  // in rows of the weight
  int expert_outputs;
  int runs;        // in a row
  int stage_rows;  // of the input
  int stage_bytes;
  int stages;
  int shared_bytes;
  int blocks;
  bool relays;
  bool rereads_weights;
  int release_run;  // of a block's last tile; -1 to release the successor at the start

  __device__ int row_rank() const { return blockIdx.x & (row_blocks - 1); }
  __device__ int column_rank() const { return blockIdx.x & (column_blocks - 1); }
  __device__ int first_unit() const { return blockIdx.x / cluster; }
  __device__ int unit_step() const { return gridDim.x / cluster; }

  // False past the last unit. Dense tiles that run at the same time share their weights, which so
  // are read from memory once.
  template <class Shape>
  __device__ bool find_tile(int unit, Tile& tile) const {
    if (unit >= row_units * column_units) return false;
    if (gemm.routing.present()) {
      const int count = read_early(gemm.routing.tile_count);
      const int4 words =
          read_early(reinterpret_cast<const int4*>(gemm.routing.tiles) + unit / column_units);
      const RowTile listed{words.x, words.y, words.z};
      tile = {listed.first_row, listed.rows, unit % column_units * tile_outputs};
      tile.weight_row = listed.expert * expert_outputs + tile.first_output;
      return unit / column_units < count;
    }
    tile.first_row = (unit % row_units * row_blocks + row_rank()) * Shape::kRows;
    tile.rows = max(0, min(Shape::kRows, gemm.in.rows - tile.first_row));
    tile.first_output = (unit / row_units * column_blocks + column_rank()) * tile_outputs;
    tile.weight_row = tile.first_output;
    return true;
  }
};

// For `stage_rows` rows of a matrix, which come in boxes of `box_rows` if that is not 0.
inline GemmOperand plan_operand(void* data, int rows, size_t row_bytes, int stage_runs,
                                int stage_rows, int blocks, int box_rows = 0) {
  GemmOperand operand{.has_whole_runs = row_bytes % kRunBytes == 0, .blocks = blocks};
  operand.own_runs = std::max(1, stage_runs / blocks);
  operand.row_shares = std::max(1, blocks / stage_runs);
  operand.box_rows = box_rows > 0 ? box_rows : stage_rows / operand.row_shares;
  operand.box_runs =
      operand.has_whole_runs && operand.box_rows == stage_rows ? operand.own_runs : 1;
  operand.map =
      make_run_tensor_map(data, rows, row_bytes, operand.has_whole_runs ? kRunBytes : row_bytes,
                          operand.box_rows, operand.box_runs);
  return operand;
}

template <class Shape>
GemmPlan plan_gemm(const Gemm& gemm, const GemmTiling& tiling, int multiprocessors) {
  const Routing& routing = gemm.routing;
  const Weight& weight = gemm.weight;
  GemmPlan plan{.gemm = gemm,
                .cluster = tiling.cluster,
                .row_blocks = tiling.shares_weights ? tiling.cluster : 1,
                .column_blocks = tiling.shares_weights ? 1 : tiling.cluster,
                .tile_outputs = Shape::kPanel * (gemm.gated ? 1 : Shape::kPanels),
                .panel_distance = gemm.gated ? gemm.out.cols : Shape::kPanel,
                .expert_outputs = weight.outputs(),
                .runs = ceil_div<int>(weight.row_bytes(), kRunBytes)};
  plan.column_units = ceil_div(gemm.out.cols, plan.tile_outputs * plan.column_blocks);
  const bool shares_groups = Shape::kSwappedRows > 0 && gemm.out_fp8.present();
  plan.launched_cluster = shares_groups ? kFp8Group / Shape::kPanel : plan.cluster;
  int box_rows = 0;
  if (routing.present()) {
    plan.row_units = routing.max_tiles();
    // Boxes that hold an expert's usual rows, so that a tile takes few, and little that is not its
    // own.
    box_rows = std::clamp<int>(std::bit_ceil<unsigned>(routing.pairs() / routing.experts + 1), 8,
                               kWarpgroupRows);
    plan.stage_rows = std::min(Shape::kRows, round_up(routing.rows, box_rows));
  } else {
    plan.row_units = ceil_div(gemm.in.rows, Shape::kRows * plan.row_blocks);
    plan.stage_rows = std::min(
        Shape::kRows, round_up(gemm.in.rows, 8 * std::max(1, plan.column_blocks / Shape::kRuns)));
  }
  if (Shape::kSwappedRows > 0) plan.stage_rows = box_rows = Shape::kSwappedRows;
  plan.rereads_weights = routing.present() ? Shape::kWarpgroups > 1 : plan.row_units > 1;
  plan.stage_bytes = Shape::kRuns * plan.stage_rows * kRunBytes + Shape::kWeightBytes;
  const int row_units =
      routing.present() ? std::min(plan.row_units, routing.pairs()) : plan.row_units;
  const int tiles = row_units * plan.column_units * plan.cluster;
  const int resident = tiling.blocks_per_sm * multiprocessors;
  plan.blocks = std::min(tiles, resident - resident % plan.launched_cluster);
  plan.relays = Shape::kCanRelay && tiling.relays && plan.blocks == tiles;
  const int tail_bytes = std::max<int>(
      Shape::kSlackBytes, (shares_groups || plan.relays ? sizeof(GroupTops::Places) : 0) +
                              (plan.relays ? Shape::kSums * kWarpgroupThreads * sizeof(float) : 0));
  const int room = std::min(tiling.ring_kib << 10, max_shared_bytes() - kBarrierBytes - tail_bytes);
  plan.stages = std::clamp(room / (plan.stage_bytes + Shape::kScaleBytes), 2, kMaxRingStages);
  plan.shared_bytes = plan.stages * (plan.stage_bytes + Shape::kScaleBytes) + tail_bytes;
  plan.release_run = -1;
  if (tiling.releases_late && !gemm.leads) {
    plan.release_run = (plan.runs - 1) / Shape::kRuns * Shape::kRuns;
  }
  plan.in =
      plan_operand(Shape::kFp8 ? gemm.in_fp8.values : gemm.in.data, gemm.in.rows,
                   weight.row_bytes(), Shape::kRuns, plan.stage_rows, plan.column_blocks, box_rows);
  plan.weight = plan_operand(weight.data, weight.rows, weight.row_bytes(), Shape::kRuns,
                             Shape::kPanel, plan.row_blocks);
  if (Shape::kFp8) {
    const Matrix scales{gemm.in_fp8.scales, DType::kFloat32, plan.runs, gemm.in_fp8.scale_stride};
    plan.in_scales = make_plain_tensor_map(scales, Shape::kRuns, plan.stage_rows);
  }
  return plan;
}

// A stage holds kRuns runs of the input rows, and then of each panel. A wgmma always reads 64 rows:
// where the stage has fewer it runs on into whatever follows, and nobody stores those sums.
template <class Shape>
struct GemmRing {
  const GemmPlan& plan;
  uint32_t memory;
  GemmBarriers& barriers;
  int stage = 0;
  int lap = 0;

  __device__ int stage_rows() const {
    return Shape::kSwappedRows > 0 ? Shape::kSwappedRows : plan.stage_rows;
  }
  __device__ uint32_t inputs(int run) const {
    return memory + stage * plan.stage_bytes + run * stage_rows() * kRunBytes;
  }
  __device__ uint32_t weights(int run, int panel) const {
    return inputs(Shape::kRuns) + (panel * Shape::kRuns + run) * Shape::kPanelBytes;
  }
  // The input rows' scales lie behind the ring.
  __device__ uint32_t scales(int run) const {
    return memory + plan.stages * plan.stage_bytes + stage * Shape::kScaleBytes +
           run * stage_rows() * sizeof(float);
  }
  // And behind those, GroupTops::Places.
  __device__ uint32_t tail() const {
    return memory + plan.stages * (plan.stage_bytes + Shape::kScaleBytes);
  }
  // And then the sums that a Relay hands over.
  __device__ uint32_t relay() const { return tail() + sizeof(GroupTops::Places); }
  __device__ PhaseBarrier& filled() const { return barriers.filled[stage]; }
  __device__ PhaseBarrier& drained() const { return barriers.drained[stage]; }

  __device__ void advance() {
    if (++stage < plan.stages) return;
    stage = 0;
    ++lap;
  }

  // For a warp that has read a stage's scales.
  __device__ void await_scales(uint32_t digest) const {
    await_shared_loads(digest, shared_address(barriers.sinks + threadIdx.x / kWarpSize));
  }

  // Tells every block of the cluster that this warp is done with a stage.
  __device__ void release(PhaseBarrier& drained_stage) const {
    const int lane = threadIdx.x % kWarpSize;
    if (Shape::kSwappedRows > 0) {
      if (lane == 0) drained_stage.arrive();
    } else if (lane < plan.cluster) {
      arrive_in_block(drained_stage, lane);
    }
  }
};

}  // namespace outrider
