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
constexpr int kExpertsRingKib = 200;
constexpr int kPairedRingKib = 96;
constexpr int kThirdRingKib = 72;
constexpr int kHalfRingKib = 112;
constexpr int kWholeRingKib = 226;
constexpr size_t kShortRowBytes = 512;  // a third of the shared memory holds a whole tile
constexpr size_t kShortStreamBytes = size_t{25} << 20;
// Past this, a deep ring gains more than the next kernel's early start would.
constexpr size_t kLongStreamBytes = size_t{64} << 20;

Gemm without_fp8_output(Gemm gemm) {
  gemm.out_fp8 = {};
  return gemm;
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
  const int tiles = row_tiles * ceil_div(weight.outputs(), outputs);
  const int waves = ceil_div(tiles, multiprocessors);
  const double tile_cycles = runs * std::max(multiplying, loading) + kTileCycles;
  const int matrices = gemm.routing.present() ? gemm.routing.max_woken() : 1;
  double reading = matrices * runs * 128 * weight.outputs() / kMemoryBytesPerCycle;
  if (!gemm.routing.present()) {
    // A last wave of few tiles leaves the memory idle.
    reading = std::max(reading, reading * (waves - 1) * multiprocessors / tiles + tile_cycles);
  }
  return std::max(waves * tile_cycles, reading) + waves * tile_cycles / 8;
}

GemmTiling fastest_shape(const Gemm& gemm, int multiprocessors) {
  constexpr double kQuantizeCycles = 3000;  // a kernel of its own, where the tile cannot
  const Gemm unfused = without_fp8_output(gemm);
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

// With a few rows a GEMM is short, and it matters how its blocks leave room for the next kernels'.
void share_multiprocessors(const Gemm& gemm, int tiles, int multiprocessors, GemmTiling& tiling) {
  const bool is_grouped = gemm.routing.present();
  const size_t bytes = gemm.weight.bytes();
  tiling.releases_late = !is_grouped && bytes <= kShortStreamBytes;
  if (tiles > multiprocessors) {
    // A few tiles left over for a second turn could not keep the memory busy.
    const bool takes_thirds = is_grouped ? gemm.weight.row_bytes() <= kShortRowBytes
                                         : ceil_div(tiles, multiprocessors) == 3;
    tiling.blocks_per_sm = takes_thirds ? 3 : 2;
    tiling.ring_kib = takes_thirds ? kThirdRingKib : kPairedRingKib;
  } else if (is_grouped) {
    tiling.ring_kib = kExpertsRingKib;
  } else {
    const bool is_sparse = 3 * tiles <= 2 * multiprocessors;
    const bool is_middling = bytes > kShortStreamBytes && bytes <= kLongStreamBytes;
    tiling.ring_kib = is_sparse && is_middling ? kPairedRingKib : kLoneRingKib;
    tiling.releases_late |= is_sparse && is_middling;
    tiling.relays = true;
  }
}

// For a few rows, where only reading the weights counts. The narrowest tiles that all run at once
// keep the most multiprocessors reading.
GemmTiling swapped_tiling(const Gemm& gemm, int multiprocessors) {
  const Gemm unfused = without_fp8_output(gemm);
  GemmTiling best;
  int tiles = 0;
  for (const auto& [panel, panels] : {std::pair{32, 1}, {64, 1}, {32, 2}, {64, 2}}) {
    const GemmTiling tiling{
        .panel = panel, .panels = panels, .swapped_rows = batch_rows_of(gemm) <= 8 ? 8 : 16};
    const int count = row_tiles_of(tiling, gemm) * ceil_div(gemm.weight.outputs(), panel * panels);
    if (!suits(tiling, unfused) || count == tiles) continue;
    best = tiling;
    tiles = count;
    // Experts' weights cannot be fetched early, so it pays to have two blocks asking for them.
    const bool pairs_up = gemm.routing.present() && gemm.gated;
    if (tiles <= (pairs_up ? 2 : 1) * multiprocessors) break;
  }
  share_multiprocessors(gemm, tiles, multiprocessors, best);
  return best;
}

// For up to 64 rows.
GemmTiling one_warpgroup_tiling(GemmTiling tiling, const Gemm& gemm, int multiprocessors) {
  const int outputs = tiling.panel * tiling.panels;
  const bool is_16bit = !gemm.weight.is_fp8();
  // Narrow tiles would read more bytes of input than of weights. Clusters of four need not find a
  // whole multiprocessor for each block, so their rings leave room for a second.
  tiling.cluster = outputs <= 64 ? 4 : 1;
  tiling.ring_kib = kHalfRingKib;
  if (outputs <= 64 && gemm.weight.bytes() > kLongStreamBytes) {
    tiling.cluster = 2;
    tiling.ring_kib = kWholeRingKib;
    tiling.releases_late = is_16bit;
  } else if (outputs == 256) {
    // Two blocks of half the width keep more multiprocessors reading.
    tiling.panel = 64;
    tiling.blocks_per_sm = 2;
  } else if (is_16bit && 4 * ceil_div(gemm.weight.outputs(), outputs) <= 3 * multiprocessors) {
    tiling.ring_kib = kWholeRingKib;
  }
  return tiling;
}

}  // namespace

int usual_tile_rows(const Gemm& gemm) {
  const Routing& routing = gemm.routing;
  if (!routing.present()) return gemm.in.rows;
  return std::min(routing.rows, 3 * routing.pairs() / (2 * routing.experts) + 4);
}

bool suits(const GemmTiling& tiling, const Gemm& gemm) {
  const Weight& weight = gemm.weight;
  if (tiling.panels == 1 && gemm.gated) return false;
  if (weight.block_rows > 1 && weight.block_rows % tiling.panel != 0) return false;
  const bool spans_groups = tiling.panel == kQuantizingPanel || tiling.swapped_rows > 0;
  if (gemm.out_fp8.present() && (!spans_groups || gemm.out.cols % kFp8Group != 0)) return false;
  if (tiling.swapped_rows > 0) {
    return batch_rows_of(gemm) <= tiling.swapped_rows && tiling.warpgroups == 1 &&
           tiling.panel <= 64 && tiling.cluster == 1;
  }
  if (tiling.panels == 1 && !weight.is_fp8() && gemm.routing.present()) return false;
  if (!gemm.routing.present()) return tiling.warpgroups == 1 || gemm.in.rows > 64;
  return tiling.cluster == 1 && 64 * tiling.warpgroups == gemm.routing.tile_rows();
}

GemmTiling choose_tiling(const Gemm& gemm, int multiprocessors) {
  if (batch_rows_of(gemm) <= 16) return swapped_tiling(gemm, multiprocessors);
  GemmTiling tiling = fastest_shape(gemm, multiprocessors);
  const int outputs = tiling.panel * tiling.panels;
  tiling.ring_kib = kWholeRingKib;
  if (gemm.routing.present()) return tiling;
  if (gemm.in.rows <= 64) return one_warpgroup_tiling(tiling, gemm, multiprocessors);
  tiling.cluster = 2;
  tiling.shares_weights =
      row_tiles_of(tiling, gemm) % 2 == 0 && outputs >= (tiling.warpgroups == 1 ? 64 : 256);
  return tiling;
}

}  // namespace outrider
