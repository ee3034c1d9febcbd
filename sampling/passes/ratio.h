#pragma once

// The ratio rule: rejection sampling, with p the target's distribution and q the drafter's. After a
// rejection, the correction (vLLM's recovered token) is sampled from max(p - q, 0) by
// passes/race.h.

#include "sampling/passes/race.h"
#include "sampling/passes/verdict.h"

namespace outrider {

// The distributions that the drafts were sampled from. Without them a draft is "certain": its q is
// 1, as for a greedy or n-gram draft.
struct DraftRows {
  const Row* rows = nullptr;  // [drafts, row_pitch]
  int row_pitch = 0;
  const float* logits = nullptr;  // [drafts, logit_pitch, stride]; null for certain drafts
  int logit_pitch = 0;
  int stride = 0;
  const uint8_t* unsampled = nullptr;  // optional [chains]

  OUTRIDER_PORTABLE bool certain(int chain) const {
    return logits == nullptr || (unsampled != nullptr && unsampled[chain] != 0);
  }
  OUTRIDER_PORTABLE const Row& row_of(int chain, int place) const {
    return rows[place * row_pitch + chain];
  }
  OUTRIDER_PORTABLE Source source_of(int chain, int place) const {
    Source source = row_of(chain, place).source;
    source.columns = logits + (int64_t{place} * logit_pitch + chain) * stride;
    return source;
  }
};

// A draft's logit in both models; -inf on the ranks that lack the token.
struct ProposalLogits {
  float target = -kInfinity;
  float draft = -kInfinity;
};

// What the steps of the ratio rule share.
struct RatioRound {
  static constexpr int kBlockSize = kChainBlockSize;

  Chains chains;
  DraftRows drafts;
  Mailbox<ProposalLogits> proposals;  // one per row
  Mailbox<Standing> winners;          // one per chain
};

struct SendProposals : RatioRound {
  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int chain) const {
    for (int place = block.thread(); place < chains.drafts_of(chain); place += block.size()) {
      const Row& row = chains.row_of(chain, place);
      if (!row.controls.sampled) return;
      ProposalLogits logits{.target = row.source.logit_of(row.proposal)};
      if (!drafts.certain(chain))
        logits.draft = drafts.source_of(chain, place).logit_of(row.proposal);
      *proposals.own(chains.index_of(chain, place)) = logits;
    }
  }
};

// Accepts each draft with probability min(1, p / q), and leaves a verdict to be corrected.
struct TestRatios : RatioRound {
  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int chain) const {
    const Verdict verdict = chains.judge(block, chain, [&](const Row& row, int place) {
      return row.controls.sampled ? accepts(row, chain, place) : row.pick.id == row.proposal;
    });
    if (!block.leads()) return;
    chains.verdicts[chain] = verdict;
    *winners.own(chain) = 0;
  }

 private:
  OUTRIDER_PORTABLE bool accepts(const Row& row, int chain, int place) const {
    ProposalLogits logits;
    for (int rank = 0; rank < proposals.ranks; ++rank) {
      const ProposalLogits part = *proposals.from(rank, chains.index_of(chain, place));
      logits = {larger(logits.target, part.target), larger(logits.draft, part.draft)};
    }
    const float scale = row.controls.scale;
    const float p = row.distribution.probability(logits.target, scale);
    const float q = drafts.certain(chain)
                        ? 1
                        : drafts.row_of(chain, place).distribution.probability(logits.draft, scale);
    return row.noise.with(Purpose::kAcceptance).uniform() * q < p;
  }
};

using RatioPass = Exchange<SendProposals, TestRatios>;

// The entrants of the correction: p - q in each chain's rejected row. A certain draft has q = 1,
// which excludes its token.
struct Residuals : RatioRound {
  struct Residual {
    bool runs = false;
    Noise noise;
    const Row* target = nullptr;
    const Row* draft = nullptr;  // null if certain
    Source draft_source;

    OUTRIDER_PORTABLE Quad weights(TokenId first) const {
      const float scale = target->controls.scale;
      const Quad draft_logits = draft != nullptr ? draft_source.read(first) : Quad{};
      Quad weights = target->source.read(first);
      for (int i = 0; i < kQuadSize; ++i) {
        const float certain = first + i == target->proposal ? kInfinity : 0;
        const float q =
            draft != nullptr ? draft->distribution.probability(draft_logits[i], scale) : certain;
        weights[i] = target->distribution.probability(weights[i], scale) - q;
      }
      return weights;
    }
  };

  OUTRIDER_PORTABLE Residual of(int chain) const {
    const auto [place, next] = chains.verdicts[chain];
    if (next == kNoToken || place == chains.drafts_of(chain)) return {};
    const Row& row = chains.row_of(chain, place);
    Residual residual{row.controls.sampled, row.noise.with(Purpose::kCorrection), &row};
    if (drafts.certain(chain)) return residual;
    residual.draft = &drafts.row_of(chain, place);
    residual.draft_source = drafts.source_of(chain, place);
    return residual;
  }
};

// Where no race was run or the residual had no mass, the row's own sample from p stands.
struct CommitCorrections : RatioRound {
  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int chain) const {
    Verdict verdict = chains.verdicts[chain];
    if (const TokenId winner = winner_of(winners, chain); winner != kNoToken) verdict.next = winner;
    block.sync();
    chains.commit(block, chain, verdict);
  }
};

}  // namespace outrider
