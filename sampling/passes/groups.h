#pragma once

// How a team uses the scan's summaries.

#include "sampling/row.h"
#include "sampling/team.h"

namespace outrider {

// Calls each(group, summary) for the member's fixed share of a row's groups. It loads three at a
// time, which on a GPU is the whole share of the largest common vocabularies.
template <class Team, class Each>
OUTRIDER_PORTABLE void for_own_groups(Team& team, const GroupSummaries& summaries,
                                      const Each& each) {
  constexpr int kAtOnce = 3;
  const auto [begin, end] = summaries.groups;
  for (int first = begin + team.member(); first < end; first += kAtOnce * team.size()) {
    GroupSummary loaded[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) {
      loaded[i] = summaries[smaller(first + i * team.size(), end - 1)];
    }
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * team.size() < end) each(first + i * team.size(), loaded[i]);
    }
  }
}

// What a team learns of its shard of a row without reading a logit.
struct Survey {
  LogitSummary summary;
  Standing top = 0;      // the best token
  Standing own_top = 0;  // the best in this member's groups
};

template <class Team>
OUTRIDER_PORTABLE Survey survey(Team& team, const GroupSummaries& summaries, float scale) {
  Survey found;
  for_own_groups(team, summaries, [&](int group, const GroupSummary& summary) {
    found.own_top = larger(found.own_top, summary.top(group));
  });
  found.top = team.reduce(found.own_top, Largest{});
  found.summary.peak = value_of(found.top);
  double mass = 0;
  for_own_groups(team, summaries, [&](int /*group*/, const GroupSummary& summary) {
    mass += summary.mass_under(found.summary, scale);
  });
  found.summary.mass = team.reduce(static_cast<float>(mass), Sum{});
  return found;
}

// False if the pool is full. scratch.pooled counts every attempt.
template <class Team>
OUTRIDER_PORTABLE bool add_to_pool(Team& team, Standing standing) {
  const uint32_t place = team.fetch_add(team.scratch().pooled, 1);
  if (place < kPoolCapacity) team.scratch().pool[place] = standing;
  return place < kPoolCapacity;
}

// Shares out the quads of the queued groups. A quad is fetched while the one before is visited.
template <class Team, class Visit>
OUTRIDER_PORTABLE void visit_queue(Team& team, const Source& source, const Visit& visit) {
  const Scratch& scratch = team.scratch();
  const uint32_t quads = scratch.queued * kQuadsPerGroup;
  const auto first_of = [&](uint32_t quad) {
    return static_cast<TokenId>(scratch.queue[quad / kQuadsPerGroup] * kGroupSize +
                                quad % kQuadsPerGroup * kQuadSize);
  };
  uint32_t quad = team.member();
  Quad ahead = quad < quads ? source.fetch(first_of(quad)) : Quad{};
  while (quad < quads) {
    const TokenId first = first_of(quad);
    const Quad raw = ahead;
    quad += team.size();
    if (quad < quads) ahead = source.fetch(first_of(quad));
    visit(first, source.finish(first, raw));
  }
}

// Has some member call visit(first token, logits) for each quad of each group that is wanted, in
// no fixed order. The team syncs before the first visit and after the last.
template <class Team, class Wanted, class Visit>
OUTRIDER_PORTABLE void visit_groups(Team& team, const Source& source, Range groups,
                                    const Wanted& wanted, const Visit& visit) {
  Scratch& scratch = team.scratch();
  for (int start = groups.begin; start < groups.end; start += kQueueCapacity) {
    if (team.leads()) scratch.queued = 0;
    team.sync();
    const int end = smaller(start + kQueueCapacity, groups.end);
    for (int group = start + team.member(); group < end; group += team.size()) {
      if (wanted(group)) scratch.queue[team.fetch_add(scratch.queued, 1)] = group;
    }
    team.sync();
    visit_queue(team, source, visit);
    team.sync();
  }
}

}  // namespace outrider
