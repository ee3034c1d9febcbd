#pragma once

// The first all-gather of a row that has filters or needs probabilities. The pass finds the row's
// peak and mass, and applies min-p. For a small top-k it also applies top-k and top-p, from lists
// of each rank's best tokens, and then draws the row's token from those.

#include "sampling/mailbox.h"
#include "sampling/passes/draw.h"
#include "sampling/passes/top_list.h"

namespace outrider {

inline constexpr SamplerStages kPeakStages = ~(kLogprobsStage | kPenaltyStage);

struct TopList {
  Standing top[kMaxListedTopK];  // the first top_k count: descending, then zeros
  int32_t unlisted_ties;         // further tokens with the logit of the last of those
};

// A LogitSummary for each row, followed by its TopList if the batch has kListedTopKStage.
struct PeakMail {
  Mailbox<uint32_t> words;

  static constexpr int width(SamplerStages stages) {
    const size_t list_bytes = (stages & kListedTopKStage) != 0 ? sizeof(TopList) : 0;
    return static_cast<int>((sizeof(LogitSummary) + list_bytes) / sizeof(uint32_t));
  }
  OUTRIDER_PORTABLE LogitSummary& summary(int rank, int row) const {
    return *reinterpret_cast<LogitSummary*>(words.from(rank, row));
  }
  OUTRIDER_PORTABLE TopList& list(int rank, int row) const {
    return *reinterpret_cast<TopList*>(&summary(rank, row) + 1);
  }
};

struct SendPeak {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  PeakMail mail;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = block.cache(batch.rows[index]);
    if (!row.awaits(kPeakStages)) return;
    const LogitSummary summary =
        survey(block, batch.summaries_of(index), row.controls.scale).summary;
    if (block.leads()) mail.summary(mail.words.rank, index) = summary;
    if (!row.awaits(kListedTopKStage)) return;

    const int k = row.controls.top_k;
    const Standing* top = block.scratch().top;
    TopList& list = mail.list(mail.words.rank, index);
    int ties = 0;
    if (summary.usable()) {
      list_top(block, batch, index, k + 1);
      if (value_of(top[k]) == value_of(top[k - 1]))
        ties = count_ties_after(block, batch, index, top[k - 1]);
    }
    for (int place = block.thread(); place < k; place += block.size()) {
      list.top[place] = summary.usable() ? top[place] : 0;
    }
    if (block.leads()) list.unlisted_ties = ties;
  }
};

// The k best tokens of a row over all ranks, in scratch.top.
template <class Block>
class MergedList {
 public:
  OUTRIDER_PORTABLE MergedList(Block& block, const PeakMail& mail, int index, int k)
      : block_(block), top_(block.scratch().top), k_(k), ties_(mail.list(0, index).unlisted_ties) {
    static_assert(2 * kMaxListedTopK <= kPoolCapacity);
    Standing* pool = block.scratch().pool;
    for_own_places([&](int place) { top_[place] = mail.list(0, index).top[place]; });
    for (int rank = 1; rank < mail.words.ranks; ++rank) {
      for_own_places([&](int place) {
        pool[place] = top_[place];
        pool[k + place] = mail.list(rank, index).top[place];
      });
      keep_best(block, 2 * k, k);
    }
    block.sync();
    if (mail.words.ranks > 1) ties_ = count_ties(mail, index);
  }

  OUTRIDER_PORTABLE float logit(int place) const { return value_of(top_[place]); }

  // Applies top-k and top-p to a distribution that has its peak and the floor of min-p.
  OUTRIDER_PORTABLE void filter(const Controls& controls, Distribution& distribution) const {
    Mass* masses = block_.scratch().pool;
    for_own_places([&](int place) {
      masses[place] = mass_of(logit(place), distribution.peak, controls.scale);
    });
    float& floor = distribution.floor;
    floor = larger(floor, logit(k_ - 1));
    Mass mass = mass_from(floor);
    if (controls.top_p < 1) {
      floor = nucleus_floor(floor, nucleus_mass(mass, controls.top_p));
      mass = mass_from(floor);
    }
    distribution.mass = static_cast<float>(mass) / kMassOfPeak;
  }

  // Whether every token from `floor` on is listed.
  OUTRIDER_PORTABLE bool is_complete(float floor) const {
    return ties_ == 0 || logit(k_ - 1) < floor;
  }

  OUTRIDER_PORTABLE Candidate draw(const Row& row, float floor) const {
    Candidate best;
    for_own_places([&](int place) {
      if (logit(place) < floor) return;
      best = larger(best, candidate_of(row, token_of(top_[place]), logit(place)));
    });
    return block_.reduce(best, Largest{});
  }

 private:
  template <class Each>
  OUTRIDER_PORTABLE void for_own_places(const Each& each) const {
    for (int place = block_.thread(); place < k_; place += block_.size()) each(place);
  }

  // The tokens beyond the list that have its last logit.
  OUTRIDER_PORTABLE int count_ties(const PeakMail& mail, int index) const {
    const Standing last = top_[k_ - 1];
    int ties = 0;
    for (int entry = block_.thread(); entry < mail.words.ranks * k_; entry += block_.size()) {
      const TopList& list = mail.list(entry / k_, index);
      const Standing standing = list.top[entry % k_];
      if (value_of(standing) != value_of(last)) continue;
      ties += int{standing < last} + (entry % k_ == k_ - 1 ? list.unlisted_ties : 0);
    }
    return block_.reduce(ties, Sum{});
  }

  // These two read the listed tokens' masses from scratch.pool.
  OUTRIDER_PORTABLE Mass mass_from(float floor) const {
    Mass sum = 0;
    for_own_places([&](int place) {
      const Mass copies = place == k_ - 1 ? 1 + ties_ : 1;
      if (logit(place) >= floor) sum += copies * block_.scratch().pool[place];
    });
    return block_.reduce(sum, Sum{});
  }

  // The lowest logit from `floor` on for which the mass of all higher ones stays below `goal`. Of
  // equal logits the first in the list decides.
  OUTRIDER_PORTABLE float nucleus_floor(float floor, Mass goal) const {
    float lowest = kInfinity;
    for_own_places([&](int place) {
      Mass before = 0;
      for (int i = 0; i < place; ++i) before += block_.scratch().pool[i];
      if (logit(place) >= floor && before < goal) lowest = smaller(lowest, logit(place));
    });
    return block_.reduce(lowest, Smallest{});
  }

  Block& block_;
  Standing* top_;
  int k_;
  int ties_;
};

struct ReceivePeak {
  RowBatch batch;
  PeakMail mail;
  Mailbox<Mass> histograms;  // cleared here for the searches that follow

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = block.cache(batch.rows[index]);
    if (!row.awaits(kPeakStages)) return;
    const float scale = row.controls.scale;
    const LogitSummary whole = merge_summaries(mail.words.ranks, scale,
                                               [&](int rank) { return mail.summary(rank, index); });
    Distribution distribution{.floor = larger(kLowestLogit, whole.peak - row.controls.min_p_gap),
                              .peak = whole.peak,
                              .mass = whole.mass};
    Candidate drawn;
    if (whole.usable() && row.awaits(kListedTopKStage)) {
      const MergedList<Block> list(block, mail, index, row.controls.top_k);
      list.filter(row.controls, distribution);
      if (list.is_complete(distribution.floor)) drawn = list.draw(row, distribution.floor);
    }
    if (row.awaits(kSearchedTopKStage | kNucleusStage)) {
      for (int bin = block.thread(); bin < kBins; bin += block.size())
        histograms.own(index)[bin] = 0;
    }
    if (!block.leads()) return;
    Row& result = batch.rows[index];
    result.distribution = distribution;
    result.open = whole.usable() && drawn.id == kNoToken;
    if (drawn.id != kNoToken) result.pick = {drawn.id, drawn.logit * scale, whole.logsumexp(scale)};
  }
};

using PeakPass = Exchange<SendPeak, ReceivePeak>;

}  // namespace outrider
