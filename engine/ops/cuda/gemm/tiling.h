#pragma once

#include "engine/ops/ops.h"

namespace outrider {

// A GEMM as the kernels of this folder take it. If it is `gated`, the weight holds gates and then
// ups, and `out` gets their SwiGLU: in `out_fp8` instead, if that is present.
struct Gemm : LinearArgs {
  bool gated = false;
  Fp8Rows out_fp8;
  bool leads = false;  // as Pairing::kLeads
};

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
};

// Whether the kernel is compiled for this tiling, and can run the GEMM with it.
bool suits(const GemmTiling& tiling, const Gemm& gemm);
// Only a gated tile with panels this wide can write FP8. `gemm.out_fp8` is a wish here: where the
// result cannot, it must be dropped.
inline constexpr int kQuantizingPanel = kFp8Group;
GemmTiling choose_tiling(const Gemm& gemm, int multiprocessors);

}  // namespace outrider
