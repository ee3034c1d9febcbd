#pragma once

// Logprobs are the model's own: after soft-capping, and before any control of the request.

#include "sampling/mailbox.h"
#include "sampling/passes/top_list.h"

namespace outrider {

// Reopens the committed rows that report logprobs, without their controls, for a second scan.
struct ReopenForLogprobs {
  Row* rows = nullptr;

  OUTRIDER_PORTABLE void operator()(int index) const {
    Row& row = rows[index];
    row.open = row.committed != kNoToken && row.alternatives >= 0;
    row.source.adjustment = {};
    row.source.mask = nullptr;
    row.controls = {};
  }
};

struct ShardLogprobs {
  Standing top[kMaxTopLogprobs];
  LogitSummary summary;
  float chosen_logit;  // -inf on the ranks that lack the token
};

OUTRIDER_PORTABLE float chosen_logit_of(const Mailbox<ShardLogprobs>& mail, int index) {
  float chosen = -kInfinity;
  for (int rank = 0; rank < mail.ranks; ++rank) {
    chosen = larger(chosen, mail.from(rank, index)->chosen_logit);
  }
  return chosen;
}

struct SendLogprobs {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  Mailbox<ShardLogprobs> mail;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = batch.rows[index];
    if (!row.open) return;
    ShardLogprobs& part = *mail.own(index);
    const LogitSummary summary = survey(block, batch.summaries_of(index), 1).summary;
    const bool lists_top = summary.usable() && row.reported == nullptr;
    if (lists_top && row.alternatives > 0) list_top(block, batch, index, row.alternatives);
    for (int place = block.thread(); place < row.alternatives; place += block.size()) {
      part.top[place] = lists_top ? block.scratch().top[place] : 0;
      if (row.reported != nullptr && row.source.shard.contains(row.reported[place])) {
        part.top[place] =
            standing_of(row.source.logit_of(row.reported[place]), row.reported[place]);
      }
    }
    if (!block.leads()) return;
    part.summary = summary;
    part.chosen_logit = row.source.logit_of(row.committed);
  }
};

struct ReceiveLogprobs {
  RowBatch batch;
  Mailbox<ShardLogprobs> mail;
  Logprobs* logprobs = nullptr;  // out [rows]

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const Row& row = batch.rows[index];
    Logprobs& report = logprobs[index];
    if (block.leads()) report = {};
    if (!row.open) return;
    block.sync();
    const LogitSummary whole =
        merge_summaries(mail.ranks, 1, [&](int rank) { return mail.from(rank, index)->summary; });
    const auto logprob = [&](float logit) { return (logit - whole.peak) - logf(whole.mass); };
    const int wanted = row.alternatives;
    for (int entry = block.thread(); entry < mail.ranks * wanted; entry += block.size()) {
      const Standing standing = mail.from(entry / wanted, index)->top[entry % wanted];
      const int place = place_of(standing, index, wanted);
      if (standing == 0 || place >= wanted) continue;
      report.top[place] = {token_of(standing), logprob(value_of(standing))};
    }
    if (block.leads()) report.chosen = {row.committed, logprob(chosen_logit_of(mail, index))};
  }

 private:
  OUTRIDER_PORTABLE int place_of(Standing standing, int index, int listed) const {
    int place = 0;
    for (int rank = 0; rank < mail.ranks; ++rank) {
      for (int i = 0; i < listed; ++i) place += mail.from(rank, index)->top[i] > standing ? 1 : 0;
    }
    return place;
  }
};

using LogprobsPass = Exchange<SendLogprobs, ReceiveLogprobs>;

}  // namespace outrider
