#pragma once

// From the rows' picks to each sequence's verdict.

#include "sampling/row.h"
#include "sampling/thread_block.h"

namespace outrider {

// The sequences of a verification. Each has a chain of rows: its anchor's, then one per draft.
struct Chains {
  Row* rows = nullptr;
  int count = 0;
  int max_drafts = 0;
  const int32_t* first_row = nullptr;  // [count]; null if all chains have max_drafts, end to end
  const int32_t* drafts = nullptr;     // [count]; null likewise
  Verdict* verdicts = nullptr;         // out [count]

  OUTRIDER_PORTABLE int drafts_of(int chain) const {
    return drafts != nullptr ? drafts[chain] : max_drafts;
  }
  OUTRIDER_PORTABLE int index_of(int chain, int place) const {
    return (first_row != nullptr ? first_row[chain] : chain * (max_drafts + 1)) + place;
  }
  OUTRIDER_PORTABLE Row& row_of(int chain, int place) const { return rows[index_of(chain, place)]; }

  // Keeps drafts while accepts(row, place) holds, and proposes the next row's own pick.
  template <class Block, class Accepts>
  OUTRIDER_PORTABLE Verdict judge(Block& block, int chain, const Accepts& accepts) const {
    const int first = index_of(chain, 0);
    int accepted = drafts_of(chain);
    if (accepted < 0) return {};
    for (int place = block.thread(); place < accepted; place += block.size()) {
      const Row& row = rows[first + place];
      if (row.pick.id == kNoToken || !accepts(row, place)) accepted = place;
    }
    accepted = block.reduce(accepted, Smallest{});
    return {accepted, rows[first + accepted].pick.id};
  }

  // Publishes a verdict, and enters its tokens in the request's history.
  template <class Block>
  OUTRIDER_PORTABLE void commit(Block& block, int chain, Verdict verdict) const {
    if (block.leads()) verdicts[chain] = verdict;
    if (drafts_of(chain) < 0) return;
    Row* row = &row_of(chain, 0);
    const Source source = row->source;
    const auto token_at = [&](int place) {
      return place < verdict.accepted ? row[place].proposal : verdict.next;
    };
    for (int place = block.thread(); place <= verdict.accepted; place += block.size()) {
      row[place].committed = token_at(place);
    }
    if (!block.leads() || !source.adjustment.applies()) return;
    for (int place = 0; place <= verdict.accepted; ++place) {
      const TokenId token = token_at(place);
      if (source.shard.contains(token)) source.adjustment.marks[token].count_one_more();
    }
  }
};

// The coupled rule, which for greedy rows is greedy verification.
struct MatchDrafts {
  static constexpr int kBlockSize = kChainBlockSize;

  Chains chains;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int chain) const {
    const auto matches = [](const Row& row, int /*place*/) { return row.pick.id == row.proposal; };
    chains.commit(block, chain, chains.judge(block, chain, matches));
  }
};

}  // namespace outrider
