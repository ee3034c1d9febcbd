#pragma once

// How the four-bit GEMM for a few rows (streamed.cu) shares out its work and its shared memory.

#include <algorithm>

#include "core/cuda/shared_memory.h"
#include "engine/ops/cuda/async_copy.cuh"
#include "engine/ops/cuda/four_bit/tiling.h"
#include "engine/ops/cuda/gemm/row_block.cuh"

namespace outrider {

// Two such blocks fit a multiprocessor, so the next GEMM can start beside this one.
inline constexpr int kMaxStripWarps = 16;
inline constexpr int kMaxStripStages = 8;
// A warp's turn is two tiles. Their inputs are a chunk for each lane, in each row.
inline constexpr int kTurnTiles = 2;
inline constexpr int kTurnInputs = kTurnTiles * FourBitTile::kCols;
inline constexpr int kTurnInputBytes = 2 * kTurnInputs;
// The block takes its inputs in phases of some turns, and has room for this many phases.
inline constexpr int kInputBuffers = 3;

struct StreamPlan {
  Gemm gemm;
  FourBitTile layout;
  FourBitChains chains;
  int tile_bytes;
  int strips;  // of one expert
  int halves;  // 2 for gates and ups
  int row_blocks;
  // Thread blocks that have the same strips, and share out their chains. Each then reads only its
  // part of the inputs, which with several rows can be as many bytes as its weights.
  int cluster;
  int block_chains;
  int shares;  // of the strips, one for each cluster
  int warps;   // in the fullest block
  int turns;   // in a chain
  int phase_turns;
  int row_pitch;  // with padding, which spreads the rows over the banks
  int chain_pitch;
  int buffer_bytes;  // [chains][rows][row_pitch]
  int rings_offset;  // [warps][stages][stage_bytes], behind the buffers
  int turn_bytes;
  int stage_bytes;  // with a barrier
  int ring_bytes;
  int stages;
  int inboxes_offset;  // in a cluster: [strips that the block stores][inbox_bytes]
  int inbox_bytes;     // the sums of each chain, and a barrier
  int shared_bytes;

  __device__ int ring_offset(int warp) const { return rings_offset + warp * ring_bytes; }
  __device__ Range own_strips() const {
    return {static_cast<int>(blockIdx.y * strips / shares),
            static_cast<int>((blockIdx.y + 1) * strips / shares)};
  }
};

// A block with over half the shared memory keeps the others of its GEMM away. GEMMs that widen
// their rows take turns with those that narrow them, so the former get that much and the latter the
// rest.
inline int shared_room(const StreamPlan& plan, bool has_one_wave) {
  const Weight& weight = plan.gemm.weight;
  const int percent = has_one_wave && weight.outputs() > weight.cols ? 60 : 39;
  return max_shared_bytes() * percent / 100;
}

template <int kRows>
StreamPlan plan_stream(const Gemm& gemm, int multiprocessors, int cluster) {
  StreamPlan plan{gemm, gemm.weight.tile(), FourBitChains(gemm.weight), gemm.weight.tile().bytes(),
                  ceil_div(gemm.out.cols, FourBitTile::kRows)};
  plan.halves = gemm.gated ? 2 : 1;
  plan.row_blocks = count_row_blocks<kRows>(gemm);
  const bool can_share = !gemm.gated && !gemm.routing.present() && plan.row_blocks == 1 &&
                         plan.chains.count % cluster == 0;
  plan.cluster = can_share ? cluster : 1;
  plan.block_chains = plan.chains.count / plan.cluster;
  const int strip_warps = plan.block_chains * plan.halves;
  const int busy_row_blocks = gemm.routing.present() ? gemm.routing.max_woken() : plan.row_blocks;
  plan.shares = std::clamp(multiprocessors / (busy_row_blocks * plan.cluster),
                           ceil_div(plan.strips, kMaxStripWarps / strip_warps), plan.strips);
  plan.warps = ceil_div(plan.strips, plan.shares) * strip_warps;
  plan.turns = ceil_div(std::min(plan.chains.tiles, plan.chains.row_tiles), kTurnTiles);

  const int rows = std::min(kRows, batch_rows_of(gemm));
  // Where all the block's warps meet after each phase, phases of one turn would hold them up.
  const int phase_bytes = plan.block_chains == 1 && rows > 4 && rows <= 8 ? 8 << 10 : 4 << 10;
  plan.phase_turns =
      std::clamp(phase_bytes / (plan.block_chains * rows * kTurnInputBytes), 1, plan.turns);
  plan.row_pitch = plan.phase_turns * kTurnInputBytes + kChunkBytes;
  plan.chain_pitch = rows * plan.row_pitch;
  plan.buffer_bytes = plan.block_chains * plan.chain_pitch;
  plan.rings_offset = plan.inboxes_offset =
      std::min(kInputBuffers, ceil_div(plan.turns, plan.phase_turns)) * plan.buffer_bytes;
  if (plan.cluster > 1) {
    plan.inbox_bytes = plan.chains.count * kRows * FourBitTile::kRows * sizeof(float) + kChunkBytes;
    plan.rings_offset += ceil_div(plan.warps / strip_warps, plan.cluster) * plan.inbox_bytes;
  }

  const int room =
      shared_room(plan, plan.shares * plan.cluster * busy_row_blocks <= multiprocessors);
  plan.turn_bytes = kTurnTiles * plan.tile_bytes;
  plan.stage_bytes = plan.turn_bytes + kChunkBytes;
  plan.stages = std::clamp((room - plan.rings_offset) / (plan.warps * plan.stage_bytes), 2,
                           std::clamp(plan.turns, 2, kMaxStripStages));
  plan.ring_bytes = plan.stages * plan.stage_bytes;
  plan.shared_bytes = std::max(room * 6 / 7, plan.rings_offset + plan.warps * plan.ring_bytes);
  return plan;
}

}  // namespace outrider
