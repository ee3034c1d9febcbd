#pragma once

// How a team uses the scan's summaries.

#include "sampling/row.h"
#include "sampling/team.h"

namespace outrider {

// The summary of this rank's whole part of a row.
template <class Team>
OUTRIDER_PORTABLE Summary summarize_shard(Team& team, const Batch& batch, int index) {
  const auto summaries = batch.summaries_of(index);
  const float scale = batch.rows[index].controls.scale;
  const int first = batch.groups.begin + team.member();
  Summary whole;
  for (int group = first; group < batch.groups.end; group += team.size()) {
    whole.peak = larger(whole.peak, summaries[group].peak);
  }
  whole.peak = team.reduce(whole.peak, Largest{});
  double mass = 0;
  for (int group = first; group < batch.groups.end; group += team.size()) {
    mass += summaries[group].mass_under(whole, scale);
  }
  whole.mass = team.reduce(static_cast<float>(mass), Sum{});
  return whole;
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
