#pragma once

// Finds the floor of top_p, or of a large top_k, without sorting. Each token has a depth, an
// integer that grows as its logit falls. A round tallies the tokens still in doubt by the next
// kBinBits of their depth, adds the ranks' histograms, and keeps the bin where the goal is reached.

#include "sampling/mailbox.h"
#include "sampling/passes/groups.h"

namespace outrider {

// top_k counts tokens, by the exact order of their logits.
struct ByCount {
  static constexpr SamplerStages kStage = kSearchedTopKStage;
  static constexpr int kRounds = 4;

  OUTRIDER_PORTABLE explicit ByCount(const Row& /*row*/) {}
  OUTRIDER_PORTABLE static uint32_t depth(float logit) { return ~ordinal_of(logit); }
  OUTRIDER_PORTABLE static Mass amount(float /*logit*/) { return 1; }
  OUTRIDER_PORTABLE static Mass goal(const Row& row, Mass total) {
    return smaller(total, static_cast<Mass>(row.controls.top_k));
  }
};

// top_p weighs tokens, and orders them by their log-probability below the peak's in steps of 2^-22.
// Even bins spread a row over the first histogram, which alone settles most draws.
struct ByMass {
  static constexpr SamplerStages kStage = kNucleusStage;
  static constexpr int kRounds = 3;

  float peak;
  float scale;

  OUTRIDER_PORTABLE explicit ByMass(const Row& row)
      : peak(row.distribution.peak), scale(row.controls.scale) {}
  OUTRIDER_PORTABLE uint32_t depth(float logit) const {
    constexpr float kWeightless = 31;  // this far down a token's Mass is 0
    return static_cast<uint32_t>(smaller((peak - logit) * scale, kWeightless) * 0x1p22F);
  }
  OUTRIDER_PORTABLE Mass amount(float logit) const { return mass_of(logit, peak, scale); }
  OUTRIDER_PORTABLE static Mass goal(const Row& row, Mass total) {
    return nucleus_mass(total, row.controls.top_p);
  }
};

// Whether an unfinished nucleus search is bound to keep a token.
OUTRIDER_PORTABLE bool surely_in_nucleus(const Row& row, float logit) {
  return logit == row.distribution.peak || ByMass(row).depth(logit) < row.search.base;
}

template <class Measure>
struct SearchRound {
  RowBatch batch;
  Mailbox<Mass> histograms;  // kBins wide; this rank's are zero between rounds
  int number = 0;

  OUTRIDER_PORTABLE int shift() const { return (Measure::kRounds - 1 - number) * kBinBits; }
  OUTRIDER_PORTABLE Search search_of(const Row& row) const {
    return number == 0 ? Search{} : row.search;
  }
};

// Adds one tile to its row's histogram. The sums are integers, so any tiling gives the same.
template <class Measure>
struct Tally {
  static constexpr int kBlockSize = kTileBlockSize;

  SearchRound<Measure> round;
  Tiling tiling;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int tile) const {
    const int index = tiling.row_of(tile);
    if (!round.batch.rows[index].awaits(Measure::kStage)) return;
    Scratch& scratch = block.scratch();
    for (int bin = block.thread(); bin < kBins; bin += block.size()) {
      scratch.bins_low[bin] = scratch.bins_high[bin] = 0;
    }
    fill_bins(block, index, tiling.groups_of(tile));
    for (int bin = block.thread(); bin < kBins; bin += block.size()) {
      const Mass sum = Mass{scratch.bins_high[bin]} << 32 | scratch.bins_low[bin];
      if (sum != 0) block.add_to(round.histograms.own(index)[bin], sum);
    }
  }

 private:
  template <class Block>
  OUTRIDER_PORTABLE void fill_bins(Block& block, int index, Range groups) const {
    const Row& row = round.batch.rows[index];
    const Source source = row.source;
    const Measure measure(row);
    const auto summaries = round.batch.summaries_of(index);
    const float floor = row.distribution.floor;
    const uint32_t base = round.search_of(row).base;
    const int shift = round.shift();
    visit_groups(
        block, source, groups, [&](int group) { return summaries[group].peak >= floor; },
        [&](TokenId /*first*/, const Quad& logits) {
          for (const float logit : logits.values) {
            const uint32_t depth = measure.depth(logit);
            if (logit < floor || depth < base) continue;
            add(block, (depth - base) >> shift, measure.amount(logit));
          }
        });
  }

  template <class Block>
  OUTRIDER_PORTABLE static void add(Block& block, uint32_t bin, Mass amount) {
    if (amount == 0) return;
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t before = block.fetch_add(block.scratch().bins_low[bin], low);
    const auto high = static_cast<uint32_t>((amount + before) >> 32);  // with the carry
    if (high != 0) block.fetch_add(block.scratch().bins_high[bin], high);
  }
};

// Finds the bin in which a row reaches its goal, and raises the floor to that bin's end.
template <class Measure>
struct Narrow {
  static constexpr int kBlockSize = kTileBlockSize;

  SearchRound<Measure> round;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    Row& row = round.batch.rows[index];
    if (!row.awaits(Measure::kStage)) return;
    Search search = round.search_of(row);
    constexpr int kShare = kBins / Block::size();
    const int first_bin = block.thread() * kShare;
    Mass amounts[kShare];
    Mass share = 0;
    for (int i = 0; i < kShare; ++i) share += amounts[i] = take(index, first_bin + i);
    if (round.number == 0) search.goal = Measure::goal(row, block.reduce(share, Sum{}));
    search.kept += block.sum_before(share);
    for (int i = 0; i < kShare; ++i) {
      const Mass through = search.kept + amounts[i];
      if (search.kept < search.goal && through >= search.goal) {
        enter(row, search, first_bin + i, through);
      }
      search.kept = through;
    }
  }

 private:
  OUTRIDER_PORTABLE Mass take(int index, int bin) const {
    const Mailbox<Mass>& histograms = round.histograms;
    Mass sum = 0;
    for (int rank = 0; rank < histograms.ranks; ++rank) sum += histograms.from(rank, index)[bin];
    histograms.own(index)[bin] = 0;
    return sum;
  }

  OUTRIDER_PORTABLE void enter(Row& row, Search search, uint32_t bin, Mass through) const {
    search.base += bin << round.shift();
    row.search = search;
    row.distribution.floor = lowest_logit(row, search.base + ((1U << round.shift()) - 1));
    if (Measure::kStage == kNucleusStage) {
      row.distribution.mass = static_cast<float>(through) / kMassOfPeak;
    }
  }

  // The lowest allowed logit that is no deeper than `depth`, by bisection over all floats.
  OUTRIDER_PORTABLE static float lowest_logit(const Row& row, uint32_t depth) {
    const Measure measure(row);
    uint32_t low = ordinal_of(row.distribution.floor);
    uint32_t high = ordinal_of(row.distribution.peak);
    while (low < high) {
      const uint32_t middle = low + (high - low) / 2;
      if (measure.depth(float_at(middle)) <= depth) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return float_at(low);
  }
};

}  // namespace outrider
