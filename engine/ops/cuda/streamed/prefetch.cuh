#pragma once

// Brings the next GEMM's weight into L2 while this GEMM waits for its inputs, on Hopper. That pays
// on a tensor-parallel shard: memory is idle during its short attention kernels, and no kernel can
// start across the collective that follows.

#include <algorithm>

#include "engine/ops/cuda/streamed/read_pace.cuh"
#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

class WeightPrefetch {
 public:
  static constexpr size_t kMostBytes = 28 << 20;

  WeightPrefetch() = default;
  explicit WeightPrefetch(const Matrix& weight)
      : data_(static_cast<const std::byte*>(weight.data)),
        bytes_(static_cast<int>(std::min(weight.bytes(), kMostBytes))) {}

  OUTRIDER_PORTABLE bool present() const { return bytes_ > 0; }

  // One thread of each block calls it. The kernel cannot end before its prefetches have, so they
  // stop once `inputs_arrived` has completed a phase.
  __device__ void run(PhaseBarrier& inputs_arrived) const {
    if constexpr (kHasWarpgroups) {
      ReadPace pace(kDelayCycles, kPieceBytes / kBytesPerCycle, inputs_arrived);
      for (int begin = blockIdx.x * kPieceBytes; begin < bytes_; begin += gridDim.x * kPieceBytes) {
        if (!pace.await_turn()) return;
        asm volatile(
            "cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(data_ + begin),
            "r"(min(kPieceBytes, bytes_ - begin)), "l"(CachePolicy::read_once().bits));
      }
    }
  }

 private:
  static constexpr int kDelayCycles = 3000;  // for this GEMM's own weight
  static constexpr int kPieceBytes = 8192;
  static constexpr int kBytesPerCycle = 11;  // a multiprocessor's share of an H100's bandwidth

  const std::byte* data_ = nullptr;
  int bytes_ = 0;
};

}  // namespace outrider
