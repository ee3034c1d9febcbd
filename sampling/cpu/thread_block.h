#pragma once

#include <atomic>

#include "sampling/thread_block.h"

namespace outrider {

// A block of one thread. The comments here also hold for CudaBlock.
class CpuBlock {
 public:
  static constexpr int size() { return 1; }
  static constexpr int thread() { return 0; }
  static constexpr bool leads() { return true; }
  Scratch& scratch() { return scratch_; }

  // Waits for all threads, and shows each what the others have written.
  static void sync() {}

  // The value, from where it is quickest to read. It stays valid until the next call.
  template <class T>
  static const T& cache(const T& value) {
    return value;
  }

  // Gives every thread the combination of all threads' values. `combine` must commute.
  template <class T, class Combine>
  static T reduce(T value, Combine /*combine*/) {
    return value;
  }

  // The sum over the threads before this one.
  static uint64_t sum_before(uint64_t /*value*/) { return 0; }

  // Adds atomically to a word of the scratch, and returns its old value.
  static uint32_t fetch_add(uint32_t& word, uint32_t value) { return (word += value) - value; }

  // These two are atomic among all blocks.
  static void add_to(uint64_t& total, uint64_t value) {
    std::atomic_ref(total).fetch_add(value, std::memory_order_relaxed);
  }
  static void raise_to(uint64_t& maximum, uint64_t value) {
    const std::atomic_ref shared(maximum);
    for (uint64_t old = shared; old < value && !shared.compare_exchange_weak(old, value);) {
    }
  }

 private:
  Scratch scratch_;
};

}  // namespace outrider
