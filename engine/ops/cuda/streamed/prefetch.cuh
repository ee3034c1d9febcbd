#pragma once

// Brings the next GEMM's weight into L2 while this GEMM waits for its inputs, on Hopper. That pays
// on a tensor-parallel shard: memory is idle during its short attention kernels, and no kernel can
// start across the collective that follows.

#include <algorithm>

#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

class WeightPrefetch {
 public:
  WeightPrefetch() = default;
  // It takes the leading columns, which every block of the next GEMM needs first.
  explicit WeightPrefetch(const Matrix& weight)
      : data_(static_cast<const std::byte*>(weight.data)),
        rows_(weight.rows),
        row_bytes_(static_cast<int>(weight.row_bytes())),
        end_(std::min(row_bytes_, kMostBytes / rows_ / kChunkBytes * kChunkBytes)) {}

  bool present() const { return end_ > 0; }

  // One thread of each block calls it. The kernel cannot end before its prefetches have, so they go
  // no faster than memory serves them, and stop once `inputs_arrived` has completed a phase.
  __device__ void run(PhaseBarrier& inputs_arrived) const {
    if constexpr (kHasWarpgroups) {
      int64_t due = clock64();
      for (int begin = 0; begin < end_; begin += kPieceBytes) {
        const int bytes = min(kPieceBytes, end_ - begin);
        for (int row = blockIdx.x; row < rows_; row += gridDim.x) {
          if (inputs_arrived.has_completed(0)) return;
          while (clock64() < due) __nanosleep(20);
          due += bytes / kBytesPerCycle;
          asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(
                           data_ + int64_t{row} * row_bytes_ + begin),
                       "r"(bytes), "l"(CachePolicy::read_once().bits));
        }
      }
    }
  }

 private:
  static constexpr int kMostBytes = 28 << 20;
  static constexpr int kPieceBytes = 4096;   // one thread cannot issue small ones fast enough
  static constexpr int kBytesPerCycle = 11;  // a multiprocessor's share of an H100's bandwidth

  const std::byte* data_ = nullptr;
  int rows_ = 0;
  int row_bytes_ = 0;
  int end_ = 0;  // of the bytes to fetch from a row
};

}  // namespace outrider
