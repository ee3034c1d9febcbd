#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace outrider {

// A hash map that only grows. Loading and encoding are bound by cache misses, and this has fewer
// than std::unordered_map: entries lie side by side, and a lookup mostly reads one slot.
// `View` is the cheap form of a key.
template <class Key, class Value, class View = Key>
class FlatMap {
 public:
  // Replaces the value of a key that is already there.
  void insert(View key, Value value) {
    if (2 * entries_.size() >= slots_.size()) grow();
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[position_of(key, hash)];
    if (slot.entry != kEmpty) {
      entries_[slot.entry].second = value;
      return;
    }
    slot = {.hash = hash, .entry = size()};
    entries_.emplace_back(key, value);
  }

  // Null if the key is absent.
  const Value* find(View key) const {
    const Slot& slot = slots_[position_of(key, hash_of(key))];
    return slot.entry == kEmpty ? nullptr : &entries_[slot.entry].second;
  }

  int size() const { return static_cast<int>(entries_.size()); }

  // Pairs of key and value, in the order of insertion.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  static constexpr int32_t kEmpty = -1;

  struct Slot {
    uint32_t hash = 0;
    int32_t entry = kEmpty;
  };

  // The standard hash of an integer is the integer, so its bits need spreading.
  static uint32_t hash_of(View key) { return std::hash<View>()(key) * 0x9E3779B97F4A7C15 >> 32; }

  // The slot that has the key, or else the empty one where it belongs.
  size_t position_of(View key, uint32_t hash) const {
    for (size_t position = hash;; ++position) {
      position &= slots_.size() - 1;
      const Slot& slot = slots_[position];
      if (slot.entry == kEmpty || (slot.hash == hash && entries_[slot.entry].first == key))
        return position;
    }
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.entry != kEmpty) slots_[position_of(entries_[slot.entry].first, slot.hash)] = slot;
    }
  }

  std::vector<std::pair<Key, Value>> entries_;
  std::vector<Slot> slots_ = std::vector<Slot>(16);  // a power of two, at most half of them used
};

}  // namespace outrider
