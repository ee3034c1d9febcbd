#pragma once

// Finds the rank of a prompt token among the whole vocabulary, for prompt_logprobs. It follows the
// logprobs exchange, from which every tensor-parallel rank knows that token's logit.

#include "sampling/passes/logprobs.h"

namespace outrider {

// Counts this shard's tokens that are likelier, or as likely with a smaller id.
struct SendRank {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  Mailbox<ShardLogprobs> logprobs;
  Mailbox<int32_t> counts;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = batch.rows[index];
    if (!row.open) return;
    const Standing own = standing_of(chosen_logit_of(logprobs, index), row.committed);
    const GroupSummaries summaries = batch.summaries_of(index);
    int ahead = 0;
    visit_groups(
        block, row.source, batch.groups,
        [&](int group) { return summaries[group].top(group) > own; },
        [&](TokenId first, const Quad& logits) {
          for (int i = 0; i < kQuadSize; ++i) {
            const TokenId token = first + i;
            ahead +=
                row.source.shard.contains(token) && standing_of(logits[i], token) > own ? 1 : 0;
          }
        });
    ahead = block.reduce(ahead, Sum{});
    if (block.leads()) *counts.own(index) = ahead;
  }
};

struct ReceiveRank {
  RowBatch batch;
  Mailbox<int32_t> counts;
  int32_t* token_ranks = nullptr;  // out [rows]

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    if (!block.leads() || !batch.rows[index].open) return;
    int32_t place = 1;
    for (int rank = 0; rank < counts.ranks; ++rank) place += *counts.from(rank, index);
    token_ranks[index] = place;
  }
};

using RankPass = Exchange<SendRank, ReceiveRank>;

}  // namespace outrider
