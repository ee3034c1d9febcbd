#pragma once

// The sparse argmax. Each rank finds its best allowed token, with noise unless the row is greedy,
// and sends three words: the id, its logit without the noise, and the shard's logsumexp.

#include "sampling/mailbox.h"
#include "sampling/passes/groups.h"
#include "sampling/passes/search.h"

namespace outrider {

// logit / T + Gumbel noise. In double precision, or a small T would round the noise away.
OUTRIDER_PORTABLE double score_of(float logit, float scale, float gumbel) {
  return static_cast<double>(logit) * scale + gumbel;
}

OUTRIDER_PORTABLE float gumbel_of(float exponential) { return -logf(exponential); }

struct Candidate {
  double score = -kInfinity;
  TokenId id = kNoToken;
  float logit = 0;

  // Ties go to the smallest id.
  OUTRIDER_PORTABLE bool operator>(const Candidate& other) const {
    return score > other.score || (score == other.score && id < other.id);
  }
};

struct SendPick {
  Batch batch;
  float* lifts = nullptr;  // [rows, groups] scratch: the most that noise adds in each group
  Mailbox<Pick> mail;

  template <class Team>
  OUTRIDER_PORTABLE void operator()(Team& team, int index) const {
    const Row& row = batch.rows[index];
    if (!row.open) return;
    const Summary summary = summarize_shard(team, batch, index);
    Candidate best;
    if (summary.usable()) {
      best = row.controls.sampled ? noisy_argmax(team, index) : argmax(team, index, summary.peak);
    }
    if (!team.leads()) return;
    *mail.own(index) = {best.id, best.logit,
                        summary.peak * row.controls.scale + logf(summary.mass)};
  }

 private:
  template <class Team>
  OUTRIDER_PORTABLE Candidate argmax(Team& team, int index, float peak) const {
    const auto summaries = batch.summaries_of(index);
    int first = batch.groups.end;
    for (int group = batch.groups.begin + team.member(); group < first; group += team.size()) {
      if (summaries[group].peak == peak) first = group;
    }
    first = team.reduce(first, Smallest{}) * kGroupSize;
    TokenId id = first + kGroupSize;
    for (TokenId token = first + team.member(); token < id; token += team.size()) {
      if (batch.rows[index].source.logit_of(token) == peak) id = token;
    }
    return {peak, team.reduce(id, Smallest{}), peak};
  }

  // Fills in the row's lifts, and returns the highest score that any group could hold.
  template <class Team>
  OUTRIDER_PORTABLE double bound_groups(Team& team, int index) const {
    constexpr float kSlack = 1e-4F;  // logf need not be monotonic in its last bits
    const Row& row = batch.rows[index];
    const Noise noise = row.noise;
    double highest = -kInfinity;
    for (int group = batch.groups.begin + team.member(); group < batch.groups.end;
         group += team.size()) {
      const float peak = batch.summaries_of(index)[group].peak;
      const bool allowed = peak >= row.distribution.floor;
      const float lift = allowed ? gumbel_of(noise.of_group(group).least) + kSlack : -kInfinity;
      batch.part_of(lifts, index)[group] = lift;
      highest = larger(highest, score_of(peak, row.controls.scale, lift));
    }
    return team.reduce(highest, Largest{});
  }

  // Scores the few most promising groups, and then those that could still beat their best token.
  // The result is that of scoring every token.
  template <class Team>
  OUTRIDER_PORTABLE Candidate noisy_argmax(Team& team, int index) const {
    constexpr double kPromising = 2;
    const Row& row = batch.rows[index];
    const Noise noise = row.noise;
    const float scale = row.controls.scale;
    const float floor = row.distribution.floor;
    Candidate best;
    double low = bound_groups(team, index) - kPromising;
    double high = kInfinity;
    const auto wanted = [&](int group) {
      const float peak = batch.summaries_of(index)[group].peak;
      const double bound = score_of(peak, scale, batch.part_of(lifts, index)[group]);
      return peak >= floor && bound >= low && bound < high;
    };
    const auto score = [&](TokenId first, const Quad& logits) {
      const Quad variates = noise.of_quad(first, noise.of_group(first / kGroupSize));
      for (int i = 0; i < kQuadSize; ++i) {
        if (logits[i] < floor) continue;
        const double value = score_of(logits[i], scale, gumbel_of(variates[i]));
        best = larger(best, Candidate{value, first + i, logits[i]});
      }
    };
    while (low < high) {
      visit_groups(team, row.source, batch.groups, wanted, score);
      best = team.reduce(best, Largest{});
      high = low;
      low = best.score;
    }
    return best;
  }
};

struct ReceivePick {
  Batch batch;
  Mailbox<Pick> mail;
  // Whether nucleus searches are unfinished. A winner that the search is sure to keep also wins
  // under the final floor, which ends its row's search; other rows stay open for a second draw.
  bool provisional = false;
  Pick* picks = nullptr;  // out [rows], optional

  template <class Team>
  OUTRIDER_PORTABLE void operator()(Team& team, int index) const {
    if (!team.leads()) return;
    Row& row = batch.rows[index];
    if (row.open) settle(row, merge(row, index));
    if (picks != nullptr) picks[index] = row.pick;
  }

 private:
  OUTRIDER_PORTABLE Pick merge(const Row& row, int index) const {
    if (mail.ranks == 1) return *mail.own(index);
    Candidate best;
    for (int rank = 0; rank < mail.ranks; ++rank) {
      const Pick part = *mail.from(rank, index);
      if (std::isnan(part.logsumexp)) return {};
      if (part.id == kNoToken) continue;
      const float gumbel = row.controls.sampled ? gumbel_of(row.noise.of_token(part.id)) : 0;
      const double score = score_of(part.logit, row.controls.scale, gumbel);
      best = larger(best, Candidate{score, part.id, part.logit});
    }
    const Summary whole = merge_summaries(mail.ranks, 1, [&](int rank) {
      return Summary{mail.from(rank, index)->logsumexp, 1};
    });
    return {best.id, best.logit, whole.peak + logf(whole.mass)};
  }

  OUTRIDER_PORTABLE void settle(Row& row, const Pick& pick) const {
    if (provisional && row.awaits(kNucleusStage) && !surely_in_nucleus(row, pick.logit)) return;
    row.open = false;
    if (pick.id != kNoToken) row.pick = {pick.id, pick.logit * row.controls.scale, pick.logsumexp};
  }
};

using DrawPass = Exchange<SendPick, ReceivePick>;

}  // namespace outrider
