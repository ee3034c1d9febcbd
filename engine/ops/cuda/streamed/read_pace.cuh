#pragma once

#include "engine/ops/cuda/async_copy.cuh"

namespace outrider {

// Spaces out reads that are not needed yet. A burst of them would fill the memory's queues, and
// then every read of the kernels that still run takes microseconds, even one that L2 could serve.
class ReadPace {
 public:
  // In cycles: before the first turn, and between two. Nothing waits any more once `end` has
  // completed a phase.
  __device__ ReadPace(int delay, int gap, PhaseBarrier& end) : due_(delay), gap_(gap), end_(end) {
    due_ += clock64();
  }

  // False if the end has come.
  __device__ bool await_turn() {
    for (; !end_.has_completed(0); __nanosleep(20)) {
      if (clock64() < due_) continue;
      due_ += gap_;
      return true;
    }
    return false;
  }

 private:
  int64_t due_;
  int gap_;
  PhaseBarrier& end_;
};

}  // namespace outrider
