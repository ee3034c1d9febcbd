#include "engine/ops/cuda/gemm/tiling.h"

#include <algorithm>
#include <limits>

namespace outrider {
namespace {

// Fitted to an H100, in cycles of a multiprocessor.
constexpr double kCyclesPerOutput = 2.2;   // of the tensor cores, for 64 rows and one run
constexpr double kNarrowPanelCycles = 30;  // a wgmma reads its 64 input rows however narrow it is
constexpr double kLoneWarpgroupCycles = 1.6;   // for each output, since nothing hides its folding
constexpr double kLoadedBytesPerCycle = 45;    // into shared memory
constexpr double kMemoryBytesPerCycle = 1750;  // of the whole GPU
constexpr double kTileCycles = 1000;

// A ring of over half the shared memory gives each thread block a multiprocessor to itself, and
// still leaves room for the next kernel to start on its weights.
constexpr int kLoneRingKib = 130;
constexpr int kExpertsRingKib = 150;
constexpr int kPairedRingKib = 96;
constexpr int kHalfRingKib = 112;
constexpr int kWholeRingKib = 226;

int batch_rows_of(const Gemm& gemm) {
  return gemm.routing.present() ? gemm.routing.rows : gemm.in.rows;
}

int row_tiles_of(const GemmTiling& tiling, const Gemm& gemm) {
  const Routing& routing = gemm.routing;
  if (!routing.present()) return ceil_div(gemm.in.rows, 64 * tiling.warpgroups);
  return std::max(routing.max_woken(), routing.pairs() / routing.tile_rows());
}

// A rough estimate, which only has to put the tilings in order.
double cycles_of(const GemmTiling& tiling, const Gemm& gemm, int multiprocessors) {
  const Weight& weight = gemm.weight;
  const int row_tiles = row_tiles_of(tiling, gemm);
  const int outputs = tiling.panel * tiling.panels;
  const int rows =
      ceil_div(gemm.routing.present() ? gemm.routing.pairs() : gemm.in.rows, row_tiles);
  const double multiplying =
      tiling.warpgroups * (outputs * kCyclesPerOutput + tiling.panels * kNarrowPanelCycles) +
      (tiling.warpgroups == 1 && weight.is_fp8() ? outputs * kLoneWarpgroupCycles : 0);
  const double loading = 128 * (rows + outputs) / kLoadedBytesPerCycle;
  const double runs = static_cast<double>(weight.row_bytes()) / 128;
  const int waves = ceil_div(row_tiles * ceil_div(weight.outputs(), outputs), multiprocessors);
  const double cycles = waves * (runs * std::max(multiplying, loading) + kTileCycles);
  const int matrices = gemm.routing.present() ? gemm.routing.max_woken() : 1;
  const double reading = matrices * runs * 128 * weight.outputs() / kMemoryBytesPerCycle;
  return std::max(cycles, reading) + cycles / 8;
}

GemmTiling fastest_shape(const Gemm& gemm, int multiprocessors) {
  constexpr double kQuantizeCycles = 3000;  // a kernel of its own, where the tile cannot
  Gemm unfused = gemm;
  unfused.out_fp8 = {};
  GemmTiling best;
  double least = std::numeric_limits<double>::max();
  for (const int warpgroups : {2, 1}) {
    for (const int panel : {128, 64, 32}) {
      for (const int panels : {1, 2}) {
        const GemmTiling tiling{warpgroups, panel, panels};
        if (!suits(tiling, unfused)) continue;
        const double cycles =
            cycles_of(tiling, gemm, multiprocessors) + (suits(tiling, gemm) ? 0 : kQuantizeCycles);
        if (cycles >= least) continue;
        best = tiling;
        least = cycles;
      }
    }
  }
  return best;
}

// For a few rows, where only reading the weights counts. The narrowest tiles that all run at once
// keep the most multiprocessors reading.
GemmTiling swapped_tiling(const Gemm& gemm, int multiprocessors) {
  Gemm unfused = gemm;
  unfused.out_fp8 = {};
  GemmTiling best;
  int tiles = 0;
  for (const auto& [panel, panels] : {std::pair{32, 1}, {64, 1}, {32, 2}, {64, 2}}) {
    const GemmTiling tiling{
        .panel = panel, .panels = panels, .swapped_rows = batch_rows_of(gemm) <= 8 ? 8 : 16};
    const int count = row_tiles_of(tiling, gemm) * ceil_div(gemm.weight.outputs(), panel * panels);
    if (!suits(tiling, unfused) || count == tiles) continue;
    best = tiling;
    tiles = count;
    if (tiles <= multiprocessors) break;
  }
  const bool is_lone = tiles <= multiprocessors;
  best.blocks_per_sm = is_lone ? 1 : 2;
  best.ring_kib = is_lone ? kLoneRingKib : kPairedRingKib;
  if (is_lone && gemm.routing.present()) best.ring_kib = kExpertsRingKib;
  return best;
}

}  // namespace

bool suits(const GemmTiling& tiling, const Gemm& gemm) {
  const Weight& weight = gemm.weight;
  if (tiling.panels == 1 && gemm.gated) return false;
  if (weight.block_rows > 1 && weight.block_rows % tiling.panel != 0) return false;
  if (gemm.out_fp8.present() &&
      (tiling.panel != kQuantizingPanel || gemm.out.cols % kFp8Group != 0))
    return false;
  if (tiling.swapped_rows > 0) {
    return batch_rows_of(gemm) <= tiling.swapped_rows && tiling.warpgroups == 1 &&
           tiling.panel <= 64 && tiling.cluster == 1;
  }
  if (tiling.panels == 1 && !weight.is_fp8()) return false;
  if (!gemm.routing.present()) return tiling.warpgroups == 1 || gemm.in.rows > 64;
  return tiling.cluster == 1 && 64 * tiling.warpgroups == gemm.routing.tile_rows();
}

GemmTiling choose_tiling(const Gemm& gemm, int multiprocessors) {
  if (batch_rows_of(gemm) <= 16) return swapped_tiling(gemm, multiprocessors);
  GemmTiling tiling = fastest_shape(gemm, multiprocessors);
  const int outputs = tiling.panel * tiling.panels;
  tiling.ring_kib = kWholeRingKib;
  if (gemm.routing.present()) return tiling;
  if (gemm.in.rows <= 64) {
    // Narrow tiles would read more bytes of input than of weights. Clusters of four need not find a
    // whole multiprocessor for each block, so their rings leave room for a second.
    tiling.cluster = outputs <= 64 ? 4 : 1;
    tiling.ring_kib = kHalfRingKib;
    return tiling;
  }
  tiling.cluster = 2;
  tiling.shares_weights =
      row_tiles_of(tiling, gemm) % 2 == 0 && outputs >= (tiling.warpgroups == 1 ? 64 : 256);
  return tiling;
}

}  // namespace outrider
