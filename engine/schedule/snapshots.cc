// The Scheduler's choice of where a model with recurrent layers saves its state.
//
// Such a model can resume only where the prefix cache has a snapshot beside the KV, and snapshots
// are made in prefill. A chunk saves, in this order of preference:
//   - near the prompt's end, for the chat's next turn and the request's other choices;
//   - where a waiting prompt parts from this one;
//   - where this prompt's own KV hit ran past the last snapshot;
//   - about once in a full step's rows, as a spare.

#include <algorithm>

#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

// Fewer rows than this are computed again: they are worth neither a snapshot nor a step's wait.
constexpr int kMinRowsSaved = 2 * kPageTokens;

}  // namespace

// Whether the sequence had better start in the next step, from a snapshot that this one makes. Its
// slot and pages are then set aside. Each wait is for a later position, so waiting comes to an end.
bool Scheduler::defer(Sequence& sequence, const CacheHit& hit, Planning& planning) const {
  const int usable = static_cast<int>(hit.pages.size()) * kPageTokens;
  const int least = std::max(usable, sequence.awaited_position) + kMinRowsSaved;
  if (!is_recurrent_ || hit.kv_end < least) return false;
  for (const PlannedChunk& chunk : planning.chunks) {
    const int position = parting(chunk, sequence).value_or(0);
    if (position < least) continue;
    sequence.awaited_position = position;
    sequence.deferred_step = planning.plan.number;
    sequence.pages_to_start = {};
    sequence.rows_to_prefill.reset();
    ++planning.reserved_slots;
    planning.reserved_pages.kv += sequence.pages_needed(config_) - position / kPageTokens + 1;
    return true;
  }
  return false;
}

// The snapshots that a prefill chunk should save, by position.
std::map<int, SnapshotKind> Scheduler::wanted_snapshots(const PlannedChunk& chunk) const {
  const Sequence& sequence = *chunk.sequence;
  std::map<int, SnapshotKind> wanted;
  const auto can_save = [&](int position) {
    return chunk.positions.contains(position - 1) &&
           position <= sequence.published_pages * kPageTokens;
  };
  const auto is_useful = [&](int position) {
    if (!can_save(position)) return false;
    for (int near = position; near > position - kMinRowsSaved; near -= kPageTokens) {
      if (near == 0 || wanted.contains(near) || states_.has_snapshot(prefix_at(sequence, near))) {
        return false;
      }
    }
    return true;
  };
  const auto want = [&](int position, SnapshotKind kind) {
    if (wanted.size() < kMaxSavesPerChunk && is_useful(position)) wanted[position] = kind;
  };

  if (const int end = lasting_prompt_end(sequence); can_save(end)) {
    wanted[end] = SnapshotKind::kPromptEnd;
  }
  int earliest = INT32_MAX;  // it serves all that part later, too
  auto next = waiting_.begin();
  for (int seen = 0; seen < lookahead() && next != waiting_.end(); ++seen, ++next) {
    const int position = parting(chunk, next->second).value_or(INT32_MAX);
    if (position < earliest && is_useful(position)) earliest = position;
  }
  want(earliest, SnapshotKind::kBranch);
  want(sequence.kv_hit_end,
       sequence.kv_hit_branches ? SnapshotKind::kBranch : SnapshotKind::kSpare);
  const int interval = round_up(config_.max_num_batched_tokens, kPageTokens);
  want(chunk.positions.end / interval * interval, SnapshotKind::kSpare);
  return wanted;
}

// Runs after all of the step's admissions, so that none of those starts from a snapshot that is yet
// to be written.
void Scheduler::plan_saves(Planning& planning) {
  for (const PlannedChunk& chunk : planning.chunks) {
    const Sequence& sequence = *chunk.sequence;
    for (const auto& [position, kind] : wanted_snapshots(chunk)) {
      int parent = position - kPageTokens;
      while (parent > 0 && !states_.is_kept(prefix_at(sequence, parent))) parent -= kPageTokens;
      const StateId snapshot = states_.save({.prefix = prefix_at(sequence, position),
                                             .position = position,
                                             .kind = kind,
                                             .parent = prefix_at(sequence, parent),
                                             .step = planning.plan.number});
      if (snapshot != kNoState) planning.plan.saves.push_back({sequence.slot, position, snapshot});
    }
  }
}

PrefixId Scheduler::prefix_at(const Sequence& sequence, int position) const {
  return position == 0 ? kEmptyPrefix : pages_.prefix(sequence.pages[position / kPageTokens - 1]);
}

}  // namespace outrider
