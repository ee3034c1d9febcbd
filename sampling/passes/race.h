#pragma once

// Samples in proportion to weights that are never stored or summed: the winner is the token with
// the largest weight / Exp(1), an exponential race. Tiles race on their own, and meet in one atomic
// maximum.

#include "sampling/mailbox.h"
#include "sampling/noise.h"
#include "sampling/thread_block.h"

namespace outrider {

// `entrants.of(row)` gives a row's `runs`, its `noise`, and `weights(first token)` for a quad.
template <class Entrants>
struct Race {
  static constexpr int kBlockSize = kTileBlockSize;

  Entrants entrants;
  Tiling tiling;
  Mailbox<Standing> winners;  // this rank's start at zero

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int tile) const {
    const int index = tiling.row_of(tile);
    const auto row = entrants.of(index);
    if (!row.runs) return;
    const Range groups = tiling.groups_of(tile);
    Standing best = 0;
    for (TokenId first = groups.begin * kGroupSize + block.thread() * kQuadSize;
         first < groups.end * kGroupSize; first += block.size() * kQuadSize) {
      best = improve(best, first, row.weights(first), row.noise);
    }
    best = block.reduce(best, Largest{});
    if (block.leads() && best != 0) block.raise_to(*winners.own(index), best);
  }

 private:
  OUTRIDER_PORTABLE static Standing improve(Standing best, TokenId first, const Quad& weights,
                                            const Noise& noise) {
    float heaviest = 0;
    for (const float weight : weights.values) heaviest = larger(heaviest, weight);
    if (heaviest == 0) return best;
    const GroupNoise group = noise.of_group(first / kGroupSize);
    if (heaviest / group.least < value_of(best)) return best;
    const Quad variates = noise.of_quad(first, group);
    for (int i = 0; i < kQuadSize; ++i) {
      if (weights[i] > 0) best = larger(best, standing_of(weights[i] / variates[i], first + i));
    }
    return best;
  }
};

// kNoToken if no rank had a positive weight.
OUTRIDER_PORTABLE TokenId winner_of(const Mailbox<Standing>& winners, int index) {
  Standing best = 0;
  for (int rank = 0; rank < winners.ranks; ++rank) best = larger(best, *winners.from(rank, index));
  return token_of(best);
}

}  // namespace outrider
