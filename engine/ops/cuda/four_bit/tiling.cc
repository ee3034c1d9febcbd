#include "engine/ops/cuda/four_bit/tiling.h"

#include <algorithm>
#include <limits>

namespace outrider {
namespace {

// How long the GEMM takes for each 16 inputs. It is fitted to an H100, and only has to put the
// tilings in order.
int step_cycles(const FourBitTiling& tiling, const Gemm& gemm, int multiprocessors) {
  constexpr int kWideningCycles = 33;
  constexpr int kExposedCycles = 12;  // of those, which the tensor cores' time does not hide
  constexpr int kLoneCycles = 22;     // more, where no other warpgroup fills the gaps
  const int panels = tiling.panels * tiling.warpgroups;
  const int matrices = gemm.routing.present() ? gemm.routing.max_woken() : 1;
  const int tiles = matrices * ceil_div(usual_tile_rows(gemm), tiling.rows) *
                    ceil_div(gemm.weight.outputs(), 64 * panels);
  const int panel_cycles = std::max(kWideningCycles, tiling.rows / 2 + kExposedCycles) +
                           (tiling.warpgroups == 1 ? kLoneCycles : 0);
  const int loading_cycles = tiling.rows / 8;
  return ceil_div(tiles, multiprocessors) * (panels * panel_cycles + loading_cycles);
}

}  // namespace

// The experts that a row wakes are outputs enough.
FourBitChains::FourBitChains(const Weight& weight)
    : row_tiles(ceil_div(weight.cols, FourBitTile::kCols)) {
  constexpr int kManyOutputs = 8192;
  constexpr int kShortestChainTiles = 4;
  const int wanted = weight.experts > 0 || weight.rows > kManyOutputs ? 1 : 4;
  tiles = std::max(kShortestChainTiles, round_up(ceil_div(row_tiles, wanted), 2));
  count = ceil_div(row_tiles, tiles);
}

bool suits(const FourBitTiling& tiling, const Gemm& gemm) {
  if (gemm.gated && tiling.panels == 1) return false;
  // The widest tile takes its registers from a whole warpgroup of loaders, to give to two.
  return tiling.rows * tiling.panels < 256 || tiling.warpgroups == 2;
}

FourBitTiling choose_four_bit_tiling(const Gemm& gemm, int multiprocessors) {
  FourBitTiling best;
  int least = std::numeric_limits<int>::max();
  for (const int rows : {32, 64, 128}) {
    for (const auto& [panels, warpgroups] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}}) {
      const FourBitTiling tiling{rows, panels, warpgroups};
      const int cycles = step_cycles(tiling, gemm, multiprocessors);
      if (!suits(tiling, gemm) || cycles >= least) continue;
      best = tiling;
      least = cycles;
    }
  }
  return best;
}

}  // namespace outrider
