#pragma once

// How a block uses the scan's summaries.

#include "sampling/row.h"
#include "sampling/thread_block.h"

namespace outrider {

// Calls each(group, summary) for the thread's fixed share of a row's groups. It loads three at a
// time, which on a GPU is the whole share of the largest common vocabularies.
template <class Block, class Each>
OUTRIDER_PORTABLE void for_own_groups(Block& block, const GroupSummaries& summaries,
                                      const Each& each) {
  constexpr int kAtOnce = 3;
  const auto [begin, end] = summaries.groups;
  for (int first = begin + block.thread(); first < end; first += kAtOnce * block.size()) {
    GroupSummary loaded[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) {
      loaded[i] = summaries[smaller(first + i * block.size(), end - 1)];
    }
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * block.size() < end) each(first + i * block.size(), loaded[i]);
    }
  }
}

// What a block learns of its shard of a row without reading a logit.
struct Survey {
  LogitSummary summary;
  Standing top = 0;      // the best token
  Standing own_top = 0;  // the best in this thread's groups
};

template <class Block>
OUTRIDER_PORTABLE Survey survey(Block& block, const GroupSummaries& summaries, float scale) {
  Survey found;
  for_own_groups(block, summaries, [&](int group, const GroupSummary& summary) {
    found.own_top = larger(found.own_top, summary.top(group));
  });
  found.top = block.reduce(found.own_top, Largest{});
  found.summary.peak = value_of(found.top);
  double mass = 0;
  for_own_groups(block, summaries, [&](int /*group*/, const GroupSummary& summary) {
    mass += summary.mass_under(found.summary, scale);
  });
  found.summary.mass = block.reduce(static_cast<float>(mass), Sum{});
  return found;
}

// False if the pool is full. scratch.pooled counts every attempt.
template <class Block>
OUTRIDER_PORTABLE bool add_to_pool(Block& block, Standing standing) {
  const uint32_t place = block.fetch_add(block.scratch().pooled, 1);
  if (place < kPoolCapacity) block.scratch().pool[place] = standing;
  return place < kPoolCapacity;
}

// Shares out the quads of the queued groups. A quad is fetched while the one before is visited.
template <class Block, class Visit>
OUTRIDER_PORTABLE void visit_queue(Block& block, const Source& source, const Visit& visit) {
  const Scratch& scratch = block.scratch();
  const uint32_t quads = scratch.queued * kQuadsPerGroup;
  const auto first_of = [&](uint32_t quad) {
    return static_cast<TokenId>(scratch.queue[quad / kQuadsPerGroup] * kGroupSize +
                                quad % kQuadsPerGroup * kQuadSize);
  };
  uint32_t quad = block.thread();
  Quad ahead = quad < quads ? source.fetch(first_of(quad)) : Quad{};
  while (quad < quads) {
    const TokenId first = first_of(quad);
    const Quad raw = ahead;
    quad += block.size();
    if (quad < quads) ahead = source.fetch(first_of(quad));
    visit(first, source.finish(first, raw));
  }
}

// Has some thread call visit(first token, logits) for each quad of each group that is wanted, in
// no fixed order. The block syncs before the first visit and after the last.
template <class Block, class Wanted, class Visit>
OUTRIDER_PORTABLE void visit_groups(Block& block, const Source& source, Range groups,
                                    const Wanted& wanted, const Visit& visit) {
  Scratch& scratch = block.scratch();
  for (int start = groups.begin; start < groups.end; start += kQueueCapacity) {
    if (block.leads()) scratch.queued = 0;
    block.sync();
    const int end = smaller(start + kQueueCapacity, groups.end);
    for (int group = start + block.thread(); group < end; group += block.size()) {
      if (wanted(group)) scratch.queue[block.fetch_add(scratch.queued, 1)] = group;
    }
    block.sync();
    visit_queue(block, source, visit);
    block.sync();
  }
}

}  // namespace outrider
