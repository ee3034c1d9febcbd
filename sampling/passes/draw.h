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

struct Candidate {
  double score = -kInfinity;
  TokenId id = kNoToken;
  float logit = 0;

  // Ties go to the smallest id.
  OUTRIDER_PORTABLE bool operator>(const Candidate& other) const {
    return score > other.score || (score == other.score && id < other.id);
  }
};

OUTRIDER_PORTABLE Candidate candidate_of(const Row& row, TokenId token, float logit) {
  const float gumbel = row.controls.sampled ? gumbel_of(row.noise.of_token(token)) : 0;
  return {score_of(logit, row.controls.scale, gumbel), token, logit};
}

// A score that some allowed token is known to reach. In a flat row the winner is nearly always
// the owner of a group's noise, and in a peaked row the top of a group, so this comes close.
template <class Team>
OUTRIDER_PORTABLE double score_to_beat(Team& team, const Row& row, const GroupSummaries& summaries,
                                       Standing own_top) {
  const float floor = row.distribution.floor;
  double score = -kInfinity;
  if (value_of(own_top) >= floor) {
    score = candidate_of(row, token_of(own_top), value_of(own_top)).score;
  }
  for_own_groups(team, summaries, [&](int /*group*/, const GroupSummary& summary) {
    if (summary.owner_logit < floor) return;
    score = larger(score, score_of(summary.owner_logit, row.controls.scale, summary.least_lift()));
  });
  return team.reduce(score, Largest{});
}

// Draws noise only for the tokens that could reach `bar`. The result is that of scoring them all.
template <class Team>
OUTRIDER_PORTABLE Candidate noisy_argmax(Team& team, const Row& row,
                                         const GroupSummaries& summaries, double bar) {
  const auto contends = [&](float logit, float lift) {
    return logit >= row.distribution.floor && score_of(logit, row.controls.scale, lift) >= bar;
  };
  Candidate best;
  visit_groups(
      team, row.source, summaries.groups,
      [&](int group) { return contends(summaries[group].peak, summaries[group].most_lift()); },
      [&](TokenId first, const Quad& logits) {
        const float lift = summaries[first / kGroupSize].most_lift();
        unsigned places = 0;
        for (int i = 0; i < kQuadSize; ++i) places |= contends(logits[i], lift) ? 1U << i : 0;
        // Taking them one by one lets a warp's lanes score different places at the same time.
        for (; places != 0; places &= places - 1) {
          const int i = (places & 1) != 0 ? 0 : (places & 2) != 0 ? 1 : (places & 4) != 0 ? 2 : 3;
          best = larger(best, candidate_of(row, first + i, element(logits, i)));
        }
      });
  return team.reduce(best, Largest{});
}

struct SendPick {
  static constexpr int kTeamSize = kRowTeamSize;

  Batch batch;
  Mailbox<Pick> mail;

  template <class Team>
  OUTRIDER_PORTABLE void operator()(Team& team, int index) const {
    const Row& row = team.cache(batch.rows[index]);
    if (!row.open) return;
    const GroupSummaries summaries = batch.summaries_of(index);
    const auto [summary, top, own_top] = survey(team, summaries, row.controls.scale);
    Candidate best;
    if (summary.usable() && row.controls.sampled) {
      best = noisy_argmax(team, row, summaries, score_to_beat(team, row, summaries, own_top));
    } else if (summary.usable()) {
      best = {.id = token_of(top), .logit = summary.peak};
    }
    if (!team.leads()) return;
    *mail.own(index) = {best.id, best.logit,
                        summary.peak * row.controls.scale + logf(summary.mass)};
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
      if (part.id != kNoToken) best = larger(best, candidate_of(row, part.id, part.logit));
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
