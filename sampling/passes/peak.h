#pragma once

// The first all-gather of a row that has filters or needs probabilities. The pass finds the row's
// peak and mass, and applies min-p. For a small top-k it also applies top-k and top-p, from lists
// of each rank's best logits.

#include "sampling/mailbox.h"
#include "sampling/passes/top_list.h"

namespace outrider {

inline constexpr SamplerStages kPeakStages = ~(kLogprobsStage | kPenaltyStage);

struct TopLogits {
  float logits[kMaxListedTopK];  // the first top_k count: descending, then -inf
  int32_t unlisted_ties;         // further tokens that equal the last of those
};

// A LogitSummary for each row, followed by its TopLogits if the batch has kListedTopKStage.
struct PeakMail {
  Mailbox<uint32_t> words;

  static constexpr int width(SamplerStages stages) {
    const size_t list_bytes = (stages & kListedTopKStage) != 0 ? sizeof(TopLogits) : 0;
    return static_cast<int>((sizeof(LogitSummary) + list_bytes) / sizeof(uint32_t));
  }
  OUTRIDER_PORTABLE LogitSummary& summary(int rank, int row) const {
    return *reinterpret_cast<LogitSummary*>(words.from(rank, row));
  }
  OUTRIDER_PORTABLE TopLogits& list(int rank, int row) const {
    return *reinterpret_cast<TopLogits*>(&summary(rank, row) + 1);
  }
};

struct SendPeak {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  PeakMail mail;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = batch.rows[index];
    if (!row.awaits(kPeakStages)) return;
    const LogitSummary summary =
        survey(block, batch.summaries_of(index), row.controls.scale).summary;
    if (block.leads()) mail.summary(mail.words.rank, index) = summary;
    if (!row.awaits(kListedTopKStage)) return;

    const int k = row.controls.top_k;
    const Standing* top = block.scratch().top;
    TopLogits& list = mail.list(mail.words.rank, index);
    int ties = 0;
    if (summary.usable()) {
      list_top(block, batch, index, k);
      ties = count_ties_after(block, batch, index, top[k - 1]);
    }
    for (int place = block.thread(); place < k; place += block.size()) {
      list.logits[place] = summary.usable() ? value_of(top[place]) : -kInfinity;
    }
    if (block.leads()) list.unlisted_ties = ties;
  }
};

// All ranks' lists of one row. They hold every logit above the k-th best, and count its ties.
struct MergedLists {
  const PeakMail& mail;
  int index;
  int k;

  // The lowest listed logit from `floor` on for which the amounts of all higher ones stay below
  // `goal`.
  template <class Block, class Amount>
  OUTRIDER_PORTABLE float cut(Block& block, float floor, Mass goal, const Amount& amount) const {
    float lowest = kInfinity;
    for (int entry = block.thread(); entry < mail.words.ranks * k; entry += block.size()) {
      const float logit = mail.list(entry / k, index).logits[entry % k];
      if (logit < floor) continue;
      Mass above = 0;
      for (int rank = 0; rank < mail.words.ranks; ++rank) {
        const float* logits = mail.list(rank, index).logits;
        for (int i = 0; i < k && logits[i] > logit; ++i) above += amount(logits[i]);
      }
      if (above < goal) lowest = smaller(lowest, logit);
    }
    return block.reduce(lowest, Smallest{});
  }

  // The sum of the amounts of all tokens from `floor` on, which is no lower than the k-th best.
  template <class Block, class Amount>
  OUTRIDER_PORTABLE Mass total(Block& block, float floor, const Amount& amount) const {
    Mass sum = 0;
    for (int entry = block.thread(); entry < mail.words.ranks * k; entry += block.size()) {
      const TopLogits& list = mail.list(entry / k, index);
      const float logit = list.logits[entry % k];
      const Mass copies = entry % k == k - 1 ? 1 + list.unlisted_ties : 1;
      if (logit >= floor) sum += copies * amount(logit);
    }
    return block.reduce(sum, Sum{});
  }
};

struct ReceivePeak {
  RowBatch batch;
  PeakMail mail;
  Mailbox<Mass> histograms;  // cleared here for the searches that follow

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    Row& row = batch.rows[index];
    if (!row.awaits(kPeakStages)) return;
    const LogitSummary whole = merge_summaries(mail.words.ranks, row.controls.scale,
                                               [&](int rank) { return mail.summary(rank, index); });
    Distribution distribution{.floor = larger(kLowestLogit, whole.peak - row.controls.min_p_gap),
                              .peak = whole.peak,
                              .mass = whole.mass};
    if (whole.usable() && row.awaits(kListedTopKStage)) apply_lists(block, index, distribution);
    if (row.awaits(kSearchedTopKStage | kNucleusStage)) {
      for (int bin = block.thread(); bin < kBins; bin += block.size())
        histograms.own(index)[bin] = 0;
    }
    block.sync();
    if (!block.leads()) return;
    row.distribution = distribution;
    row.open = whole.usable();
  }

 private:
  template <class Block>
  OUTRIDER_PORTABLE void apply_lists(Block& block, int index, Distribution& distribution) const {
    const Controls& controls = batch.rows[index].controls;
    const MergedLists lists{mail, index, controls.top_k};
    const auto count = [](float /*logit*/) { return Mass{1}; };
    const auto weigh = [&](float logit) {
      return mass_of(logit, distribution.peak, controls.scale);
    };
    float& floor = distribution.floor;
    floor = lists.cut(block, floor, controls.top_k, count);
    Mass mass = lists.total(block, floor, weigh);
    if (controls.top_p < 1) {
      floor = lists.cut(block, floor, nucleus_mass(mass, controls.top_p), weigh);
      mass = lists.total(block, floor, weigh);
    }
    distribution.mass = static_cast<float>(mass) / kMassOfPeak;
  }
};

using PeakPass = Exchange<SendPeak, ReceivePeak>;

}  // namespace outrider
