#pragma once

#include "engine/ops/cuda/gemm/tiling.h"

namespace outrider {

// With four bits, one chain of tensor-core instructions along a row is slower than memory. So a
// weight with few outputs has split-K: its inputs are cut into chains, each is summed from zero,
// and their sums are added in order. The weight's shape alone fixes the cuts.
struct FourBitChains {
  explicit FourBitChains(const Weight& weight);

  int row_tiles;  // FourBitTiles along a row
  int tiles;      // in a chain, an even number; the last chain may be shorter
  int count;
};

// How Hopper's kernel cuts a four-bit GEMM. All tilings give the same bits.
struct FourBitTiling {
  int rows = 32;       // of a tile: 32, 64 or 128
  int panels = 1;      // of 64 outputs for each warpgroup; if gated, one of gates and one of ups
  int warpgroups = 1;  // 1 or 2
};

bool suits(const FourBitTiling& tiling, const Gemm& gemm);
FourBitTiling choose_four_bit_tiling(const Gemm& gemm, int multiprocessors);

}  // namespace outrider
