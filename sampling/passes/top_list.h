#pragma once

// Finds a shard's k best tokens while reading little more than k groups.

#include "sampling/passes/groups.h"

namespace outrider {

// Moves the k best of the pool's first `count` standings to scratch.top, best first, with zeros
// for any that are missing. Returns the k-th.
template <class Block>
OUTRIDER_PORTABLE Standing keep_best(Block& block, int count, int k) {
  Scratch& scratch = block.scratch();
  block.sync();
  for (int place = block.thread(); place < k; place += block.size()) scratch.top[place] = 0;
  block.sync();
  for (int i = block.thread(); i < count; i += block.size()) {
    const Standing standing = scratch.pool[i];
    if (standing == 0) continue;
    int place = 0;
    for (int other = 0; other < count; ++other) place += scratch.pool[other] > standing ? 1 : 0;
    if (place < k) scratch.top[place] = standing;
  }
  block.sync();
  return scratch.top[k - 1];
}

// A lower bound on the k-th best standing, or zero: the k-th best of the maxima of disjoint stripes
// of groups.
template <class Block>
OUTRIDER_PORTABLE Standing bar_from_peaks(Block& block, const RowBatch& batch, int index, int k) {
  const int stripes = smaller(batch.groups.size(), 4 * k);
  const auto summaries = batch.summaries_of(index);
  for (int stripe = block.thread(); stripe < stripes; stripe += block.size()) {
    Standing best = 0;
    for (int group = batch.groups.begin + stripe; group < batch.groups.end; group += stripes) {
      if (summaries[group].peak > -kInfinity) best = larger(best, summaries[group].top(group));
    }
    block.scratch().pool[stripe] = best;
  }
  return keep_best(block, stripes, k);
}

// Leaves the k best tokens above -inf in scratch.top, as keep_best does. The row holds no NaN.
template <class Block>
OUTRIDER_PORTABLE void list_top(Block& block, const RowBatch& batch, int index, int k) {
  static_assert(4 * (kMaxListedTopK + 1) <= kPoolCapacity);
  Scratch& scratch = block.scratch();
  const Source source = batch.rows[index].source;
  const auto summaries = batch.summaries_of(index);
  Standing bar = bar_from_peaks(block, batch, index, k);
  const auto wanted = [&](int group) {
    return summaries[group].peak > -kInfinity && summaries[group].top(group) >= bar;
  };
  const auto pool = [&](TokenId first, const Quad& logits) {
    for (int i = 0; i < kQuadSize; ++i) {
      const Standing standing = standing_of(logits[i], first + i);
      if (logits[i] > -kInfinity && standing >= bar) add_to_pool(block, standing);
    }
  };
  // If the pool overflows, the tokens that did fit raise the bar for another try.
  for (bool overflowed = true; overflowed;) {
    if (block.leads()) scratch.pooled = 0;
    visit_groups(block, source, batch.groups, wanted, pool);
    const int pooled = static_cast<int>(scratch.pooled);
    overflowed = pooled > kPoolCapacity;
    bar = keep_best(block, overflowed ? int{kPoolCapacity} : pooled, k);
  }
}

// How many tokens come after `last` only because their id is larger.
template <class Block>
OUTRIDER_PORTABLE int count_ties_after(Block& block, const RowBatch& batch, int index,
                                       Standing last) {
  if (last == 0) return 0;
  const auto summaries = batch.summaries_of(index);
  const float value = value_of(last);
  int ties = 0;
  visit_groups(
      block, batch.rows[index].source, batch.groups,
      [&](int group) { return summaries[group].peak >= value; },
      [&](TokenId first, const Quad& logits) {
        for (int i = 0; i < kQuadSize; ++i) {
          ties += logits[i] == value && first + i > token_of(last) ? 1 : 0;
        }
      });
  return block.reduce(ties, Sum{});
}

}  // namespace outrider
