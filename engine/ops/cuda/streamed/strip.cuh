#pragma once

// What the roles in the streamed GEMM kernel share: a block's strip of the weight, and the ring of
// pipeline stages through which it passes.

#include <algorithm>

#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

inline constexpr int kCopyThreads = 128;  // for each operand
// The weight is the tensor cores' 16-row operand.
inline constexpr int kWarpOutputs = 16;
inline constexpr int kWarpRows = 16;
// A panel has as much of each row as the swizzle covers.
inline constexpr int kPanelChunks = 8;
inline constexpr int kPanelRowBytes = kPanelChunks * kChunkBytes;

// The compiled part of a Strip. A stage holds kChunks chunks of each row.
template <int Rows, int Chunks, bool UsesWgmma = false>
struct StripShape {
  static constexpr int kRows = Rows;
  static constexpr int kChunks = Chunks;
  static constexpr bool kUsesWgmma = UsesWgmma;
  static constexpr int kTileInputs = Chunks * kColumnUnit;
  static constexpr int kPanels = Chunks / kPanelChunks;
  static constexpr int kWeightThreads = UsesWgmma ? 1 : kCopyThreads;
};

// A block makes `outputs` outputs for kRows rows. Each panel of a stage has the weight's rows, and
// then the inputs'.
template <class Shape>
struct Strip {
  int outputs;
  int stages;
  Pairing pairing;
  int fill_cycles;  // see StreamStart
  // The strip's rows are then 8 gates and their 8 ups in turn, so that a lane gets both sums of a
  // GLU.
  bool is_gated;

  OUTRIDER_PORTABLE int panel_bytes() const { return (outputs + Shape::kRows) * kPanelRowBytes; }
  OUTRIDER_PORTABLE int stage_bytes() const { return Shape::kPanels * panel_bytes(); }
  OUTRIDER_PORTABLE int multiplying_warps() const {
    return Shape::kUsesWgmma ? kWarpgroupWarps
                             : outputs / kWarpOutputs * ceil_div(Shape::kRows, kWarpRows);
  }
  // A wgmma always reads 64 rows of a panel. Where that has fewer it runs on into whatever follows,
  // even past the ring, and nobody stores those sums.
  int shared_bytes() const {
    const int read_bytes = Shape::kUsesWgmma ? kWarpgroupWarps * kWarpOutputs * kPanelRowBytes : 0;
    return stages * stage_bytes() + std::max(0, read_bytes - panel_bytes());
  }
};

struct StageBarriers {
  PhaseBarrier filled;
  PhaseBarrier drained;
};

// Walks round the ring.
template <class Shape>
struct StripRing {
  Strip<Shape> strip;
  uint32_t memory;
  StageBarriers* all_barriers;
  int stage = 0;
  int lap = 0;

  __device__ uint32_t weights(int output) const {
    return memory + stage * strip.stage_bytes() + output * kPanelRowBytes;
  }
  __device__ uint32_t inputs(int row) const { return weights(strip.outputs + row); }
  __device__ StageBarriers& barriers() const { return all_barriers[stage]; }
  // How many stages in a row are filled, from this one on. The whole warp calls it.
  __device__ int count_filled() const {
    const int lane = threadIdx.x % kWarpSize;
    const int wraps = stage + lane >= strip.stages;
    const bool is_filled =
        lane < strip.stages &&
        all_barriers[stage + lane - wraps * strip.stages].filled.has_completed(lap + wraps);
    return uniform(__ffs(~__ballot_sync(kAllLanes, is_filled)) - 1);
  }
  __device__ void advance() {
    if (++stage < strip.stages) return;
    stage = 0;
    ++lap;
  }
};

}  // namespace outrider
