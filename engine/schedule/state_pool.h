#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include "engine/ops/state_layout.h"
#include "engine/schedule/kv_pages.h"
#include "engine/schedule/pool.h"

namespace outrider {

enum class SnapshotKind : uint8_t {
  kSpare,      // kept only while nothing else needs its state
  kPromptEnd,  // for a chat's next turn, which then replaces it
  kBranch,     // where prompts part
};

// Lends out the recurrent states. A running sequence holds one, and any other may be a snapshot:
// the state after a prefix that ends with a published page.
//
// Spare snapshots are evicted first, the oldest first. The others go by GreedyDual: a snapshot's
// credit is the rows that it saves, on top of the credit of the last one evicted before it was last
// used. So short prompts do not push out a long chat, and nothing stays for ever unused.
class StatePool {
 public:
  struct Lease {
    StateId state = kNoState;
    StateId snapshot = kNoState;  // `state` itself, if there was no other to evict
  };

  struct Save {
    PrefixId prefix = kEmptyPrefix;
    int position = 0;
    SnapshotKind kind = SnapshotKind::kSpare;
    PrefixId parent = kEmptyPrefix;  // the longest shorter prefix for which is_kept() holds
    uint64_t step = 0;
  };

  explicit StatePool(int capacity) : blank_(capacity) {}

  int snapshots() const { return static_cast<int>(snapshots_.size()); }
  bool has_snapshot(PrefixId prefix) const { return snapshots_.contains(prefix); }
  // Whether it has one that is not spare.
  bool is_kept(PrefixId prefix) const;

  // For a sequence that starts after `prefix`, which is empty or has a snapshot. Sequences must
  // not hold all the states.
  Lease lend(PrefixId prefix);
  void give_back(StateId state) { blank_.give_back(state); }

  // The state that the step is to write. kNoState if the snapshot exists, or has no room. No
  // sequence may start between a step's first save and the next step.
  StateId save(const Save& save);
  // The prefix has lost its last page.
  void forget(PrefixId prefix);

 private:
  // Whether it is kept, its credit, and when it was last used. The least is evicted first.
  using Value = std::tuple<bool, int64_t, uint64_t>;

  struct Snapshot {
    StateId state = kNoState;
    int position = 0;
    int rows_saved = 0;
    int uses = 0;
    uint64_t step = 0;  // that writes it
    Value value;
  };

  void appraise(PrefixId prefix, bool is_kept);
  void evict(PrefixId prefix);

  Pool blank_;
  std::unordered_map<PrefixId, Snapshot> snapshots_;
  std::map<Value, PrefixId> by_value_;
  int64_t evicted_credit_ = 0;
  uint64_t appraisals_ = 0;
};

}  // namespace outrider
