#pragma once

// The sparse argmax. Each rank finds its best allowed token, with noise unless the row is greedy,
// and sends three words: the id, its logit without the noise, and the shard's logsumexp.

#include "sampling/mailbox.h"
#include "sampling/passes/groups.h"
#include "sampling/passes/search.h"

namespace outrider {

struct Candidate {
  // logit / T + Gumbel noise. In double precision, or a small T would round the noise away.
  double score = -kInfinity;
  TokenId id = kNoToken;
  float logit = 0;

  // Ties go to the smallest id.
  OUTRIDER_PORTABLE bool operator>(const Candidate& other) const {
    return score > other.score || (score == other.score && id < other.id);
  }
};

// Kept out of line, since a copy at each use would crowd the GPU's registers.
[[gnu::noinline]] OUTRIDER_PORTABLE float gumbel_of(const Row& row, TokenId token) {
  return gumbel_of(row.noise.of_token(token));
}

OUTRIDER_PORTABLE Candidate candidate_of(const Row& row, TokenId token, float logit) {
  const float gumbel = row.controls.sampled ? gumbel_of(row, token) : 0;
  return {static_cast<double>(logit) * row.controls.scale + gumbel, token, logit};
}

// The Gumbel-max trick with pruning: gives the result of scoring every allowed token of a shard,
// but draws noise only for the few whose bounds leave them a chance. A lift is a bound on a token's
// Gumbel noise, and the bar is a lower bound on the winning score. Bounds are floats, measured from
// the shard's peak; their rounding is far inside the margin of a group's lifts.
struct NoisyArgmax {
  const Row& row;
  GroupSummaries summaries;
  Survey shard;

  template <class Block>
  OUTRIDER_PORTABLE Candidate find(Block& block) const {
    Scratch& scratch = block.scratch();
    if (block.leads()) scratch.pooled = 0;
    Candidate best = pool_contenders(block, block.reduce(own_bar(block), Largest{}));
    const int pooled = smaller(static_cast<int>(scratch.pooled), int{kPoolCapacity});
    for (int i = block.thread(); i < pooled; i += block.size()) {
      best = larger(best, candidate_of(row, token_of(scratch.pool[i]), value_of(scratch.pool[i])));
    }
    return block.reduce(best, Largest{});
  }

  OUTRIDER_PORTABLE float bound(float logit, float lift) const {
    const float score = fmaf(logit - shard.summary.peak, row.controls.scale, lift);
    return logit >= row.distribution.floor ? score : -kInfinity;
  }

  // A score that the winner is sure to reach. In a flat row the winner nearly always owns its
  // group's noise, and in a peaked or filtered row it tops its group, so this comes close.
  template <class Block>
  OUTRIDER_PORTABLE float own_bar(Block& block) const {
    float bar = kLowestGumbel;
    for_own_groups(block, summaries, [&](int /*group*/, const GroupSummary& summary) {
      bar = larger(bar, bound(summary.owner_logit, summary.least_lift()));
    });
    const float top = value_of(shard.own_top);
    const float weight = weight_of(top, shard.summary.peak, row.controls.scale);
    const bool matters =
        row.distribution.floor > kLowestLogit || weight * kGroupSize > shard.summary.mass;
    if (!matters || top < row.distribution.floor) return bar;
    const float lift = gumbel_of(row, token_of(shard.own_top)) - GroupSummary::kLiftStep;
    return larger(bar, bound(top, lift));
  }

  // Pools the tokens that could reach the bar, so that one warp can score those of many groups.
  // Returns the thread's best of any that do not fit.
  template <class Block>
  OUTRIDER_PORTABLE Candidate pool_contenders(Block& block, float bar) const {
    Candidate best;
    const auto wanted = [&](int group) {
      const GroupSummary summary = summaries[group];
      return bound(summary.peak, summary.most_lift()) >= bar;
    };
    const auto pool = [&](TokenId first, const Quad& logits) {
      const float lift = summaries[first / kGroupSize].most_lift();
      for (int i = 0; i < kQuadSize; ++i) {
        if (bound(logits[i], lift) < bar) continue;
        if (add_to_pool(block, standing_of(logits[i], first + i))) continue;
        best = larger(best, candidate_of(row, first + i, logits[i]));
      }
    };
    visit_groups(block, row.source, summaries.groups, wanted, pool);
    return best;
  }
};

struct SendPick {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  Mailbox<Pick> mail;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = block.cache(batch.rows[index]);
    if (!row.open) return;
    const GroupSummaries summaries = batch.summaries_of(index);
    const Survey shard = survey(block, summaries, row.controls.scale);
    const LogitSummary summary = shard.summary;
    Candidate best;
    if (summary.usable()) {
      best = row.controls.sampled ? NoisyArgmax{row, summaries, shard}.find(block)
                                  : candidate_of(row, token_of(shard.top), summary.peak);
    }
    if (!block.leads()) return;
    *mail.own(index) = {best.id, best.logit, summary.logsumexp(row.controls.scale)};
  }
};

struct ReceivePick {
  RowBatch batch;
  Mailbox<Pick> mail;
  // Whether nucleus searches are unfinished. A winner that the search is sure to keep also wins
  // under the final floor, which ends its row's search; other rows stay open for a second draw.
  bool provisional = false;
  Pick* picks = nullptr;  // out [rows], optional

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    Row& row = batch.rows[index];
    const Pick pick = mail.ranks > 1 && row.open ? merge(block, row, index) : *mail.own(index);
    if (!block.leads()) return;
    if (row.open) settle(row, pick);
    if (picks != nullptr) picks[index] = row.pick;
  }

 private:
  // Each rank's candidate has a thread, since its noise takes a microsecond to draw.
  template <class Block>
  OUTRIDER_PORTABLE Pick merge(Block& block, const Row& row, int index) const {
    Candidate best;
    for (int rank = block.thread(); rank < mail.ranks; rank += block.size()) {
      const Pick part = *mail.from(rank, index);
      if (part.id != kNoToken) best = larger(best, candidate_of(row, part.id, part.logit));
    }
    best = block.reduce(best, Largest{});
    const LogitSummary whole = merge_summaries(mail.ranks, 1, [&](int rank) {
      return LogitSummary{mail.from(rank, index)->logsumexp, 1};
    });
    return std::isnan(whole.mass) ? Pick{} : Pick{best.id, best.logit, whole.logsumexp(1)};
  }

  OUTRIDER_PORTABLE void settle(Row& row, const Pick& pick) const {
    if (provisional && row.awaits(kNucleusStage) && !surely_in_nucleus(row, pick.logit)) return;
    row.open = false;
    if (pick.id != kNoToken) row.pick = {pick.id, pick.logit * row.controls.scale, pick.logsumexp};
  }
};

using DrawPass = Exchange<SendPick, ReceivePick>;

}  // namespace outrider
