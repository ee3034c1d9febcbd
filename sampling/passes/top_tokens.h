#pragma once

// Each row's k best tokens over all ranks. A rank lists those of its shard, and every rank merges
// the lists.

#include "sampling/mailbox.h"
#include "sampling/passes/top_list.h"
#include "sampling/primitives.h"

namespace outrider {

// Fills the list of a shard that holds NaN or +inf. No token has this standing.
inline constexpr Standing kSpoiledList = ~Standing{0};

struct SendTopTokens {
  static constexpr int kBlockSize = kRowBlockSize;

  RowBatch batch;
  Mailbox<Standing> lists;  // k wide

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const LogitSummary summary = survey(block, batch.summaries_of(index), 1).summary;
    if (summary.usable()) list_top(block, batch, index, lists.width);
    const Standing filler = std::isnan(summary.mass) ? kSpoiledList : 0;
    for (int place = block.thread(); place < lists.width; place += block.size()) {
      lists.own(index)[place] = summary.usable() ? block.scratch().top[place] : filler;
    }
  }
};

struct ReceiveTopTokens {
  Mailbox<Standing> lists;
  TokenLogit* top = nullptr;  // out [rows, k]

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    const int k = lists.width;
    TokenLogit* out = top + int64_t{index} * k;
    for (int place = block.thread(); place < k; place += block.size()) {
      out[place] = {kNoToken, -kInfinity};
    }
    for (int rank = 0; rank < lists.ranks; ++rank) {
      if (*lists.from(rank, index) == kSpoiledList) return;
    }
    block.sync();
    for (int entry = block.thread(); entry < lists.ranks * k; entry += block.size()) {
      const Standing standing = lists.from(entry / k, index)[entry % k];
      int place = 0;
      for (int rank = 0; rank < lists.ranks; ++rank) {
        const Standing* list = lists.from(rank, index);
        for (int i = 0; i < k; ++i) place += list[i] > standing ? 1 : 0;
      }
      if (standing != 0 && place < k) out[place] = {token_of(standing), value_of(standing)};
    }
  }
};

using TopTokensPass = Exchange<SendTopTokens, ReceiveTopTokens>;

}  // namespace outrider
