#pragma once

#include "engine/ops/ops.h"

namespace outrider {

// A GEMM as the kernels of this folder take it. If it is `gated`, the weight holds gates and then
// ups, and `out` gets their GLU: in `out_fp8` instead, if that is present.
struct Gemm : LinearArgs {
  bool gated = false;
  Fp8Rows out_fp8;
  bool leads = false;  // as Pairing::kLeads

  // The first GEMM after routing releases its successor only once the routing is there. So a later
  // one may read the tiles, and start on its weights, while its predecessor still runs.
  OUTRIDER_PORTABLE bool awaits_routing() const { return routing.present() && !routed_before; }
  OUTRIDER_PORTABLE bool may_release_at_once() const { return !awaits_routing() && !leads; }
};

inline int batch_rows_of(const Gemm& gemm) {
  return gemm.routing.present() ? gemm.routing.rows : gemm.in.rows;
}
// All the rows or, with experts, as many as few experts will pass.
int usual_tile_rows(const Gemm& gemm);

// How the Hopper kernel cuts a GEMM. It is a matter of speed alone: all tilings give the same bits.
struct GemmTiling {
  int warpgroups = 1;           // each takes 64 rows
  int panel = 32;               // outputs of one wgmma: 32, 64 or 128
  int panels = 2;               // in a tile; a gated tile has one of gates and one of ups
  int cluster = 1;              // thread blocks that share the loading of one operand
  bool shares_weights = false;  // otherwise they share the input rows
  int blocks_per_sm = 1;        // the most; they stay resident and take tiles in turn
  int ring_kib = 100;           // shared memory for the pipeline's stages
  // 8 or 16 changes the wgmma's operands round, for at most that many rows.
  int swapped_rows = 0;
  // The next kernel starts only when the last loads are under way. Not for experts.
  bool releases_late = false;
  // A second warpgroup takes every other stage: see relay.cuh. It counts only for swapped FP8 tiles
  // that each have a block.
  bool relays = false;
};

// Whether the kernel is compiled for this tiling, and can run the GEMM with it.
bool suits(const GemmTiling& tiling, const Gemm& gemm);
// A gated tile can write FP8 if its panels are this wide, or if it is swapped: a cluster of such
// tiles is then this wide. `gemm.out_fp8` is a wish here: where the result cannot, it must be
// dropped.
inline constexpr int kQuantizingPanel = kFp8Group;
GemmTiling choose_tiling(const Gemm& gemm, int multiprocessors);

}  // namespace outrider
