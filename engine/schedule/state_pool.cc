#include "engine/schedule/state_pool.h"

#include <algorithm>

namespace outrider {
namespace {

// A snapshot that only one sequence has started from belongs to that sequence's chat.
constexpr int kUsesOfShared = 2;

}  // namespace

bool StatePool::is_kept(PrefixId prefix) const {
  const auto found = snapshots_.find(prefix);
  return found != snapshots_.end() && std::get<bool>(found->second.value);
}

StatePool::Lease StatePool::lend(PrefixId prefix) {
  Lease lease;
  if (prefix != kEmptyPrefix) {
    Snapshot& source = snapshots_.at(prefix);
    source.uses = std::min(source.uses + 1, kUsesOfShared);
    lease.snapshot = source.state;
    appraise(prefix, true);
  }
  if (blank_.available() == 0 && !by_value_.empty()) {
    const auto least = by_value_.begin();
    evict((least->second == prefix && by_value_.size() > 1 ? std::next(least) : least)->second);
  }
  lease.state = blank_.take();
  return lease;
}

StateId StatePool::save(const Save& save) {
  const bool keeps = save.kind != SnapshotKind::kSpare;
  if (has_snapshot(save.prefix)) {
    if (keeps) appraise(save.prefix, true);
    return kNoState;
  }
  Snapshot snapshot{.position = save.position,
                    .rows_saved = save.position,
                    .uses = save.kind == SnapshotKind::kBranch ? kUsesOfShared : 0,
                    .step = save.step};
  if (save.parent != kEmptyPrefix) {
    const Snapshot& parent = snapshots_.at(save.parent);
    snapshot.rows_saved -= parent.position;
    if (keeps && parent.uses == 1) {
      snapshot.rows_saved += parent.rows_saved;
      appraise(save.parent, false);
    }
  }
  if (blank_.available() == 0) {
    const auto victim = std::ranges::find_if(
        by_value_, [&](const auto& entry) { return snapshots_.at(entry.second).step < save.step; });
    if (victim == by_value_.end() || (!keeps && is_kept(victim->second))) return kNoState;
    evict(victim->second);
  }
  snapshot.state = blank_.take();
  snapshots_[save.prefix] = snapshot;
  appraise(save.prefix, keeps);
  return snapshot.state;
}

void StatePool::forget(PrefixId prefix) {
  const auto entry = snapshots_.extract(prefix);
  if (!entry) return;
  by_value_.erase(entry.mapped().value);
  blank_.give_back(entry.mapped().state);
}

void StatePool::appraise(PrefixId prefix, bool is_kept) {
  Snapshot& snapshot = snapshots_.at(prefix);
  by_value_.erase(snapshot.value);
  snapshot.value = {is_kept, is_kept ? evicted_credit_ + snapshot.rows_saved : 0, ++appraisals_};
  by_value_.emplace(snapshot.value, prefix);
}

void StatePool::evict(PrefixId prefix) {
  evicted_credit_ = std::max(evicted_credit_, std::get<int64_t>(snapshots_.at(prefix).value));
  forget(prefix);
}

}  // namespace outrider
