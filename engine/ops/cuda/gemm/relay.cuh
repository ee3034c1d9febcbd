#pragma once

// With a few rows in FP8, a lone warpgroup is slow to work off the stages that were filled before
// its inputs came. So two take the stages in turn, and hand the sums to and fro to fold the runs in
// order.

#include "engine/ops/cuda/gemm/plan.cuh"
#include "engine/ops/cuda/named_barrier.cuh"

namespace outrider {

// Says which stages are a warpgroup's. The first warpgroup has the last stage, and so the result.
template <class Shape>
class Relay {
 public:
  __device__ Relay(const GemmRing<Shape>& ring, int warpgroup)
      : is_on_(Shape::kCanRelay && ring.plan.relays),
        is_second_(warpgroup == 1),
        runs_(ring.plan.runs),
        place_(ring.relay() + threadIdx.x % kWarpgroupThreads * sizeof(float4)) {}

  __device__ bool has_result() const { return !is_on_ || !is_second_; }

  // These two move the ring to one of this warpgroup's stages, and return its first run.
  __device__ int first(GemmRing<Shape>& ring) const {
    if (!is_on_ || (runs_ - 1) / Shape::kRuns % 2 == is_second_) return 0;
    ring.advance();
    return Shape::kRuns;
  }
  __device__ int next(GemmRing<Shape>& ring, int run) const {
    ring.advance();
    if (!is_on_) return run + Shape::kRuns;
    ring.advance();
    return run + 2 * Shape::kRuns;
  }

  // The folding of the stage that starts at `run` lies between these two.
  __device__ void take(typename Shape::Sums& sums, int run) const {
    if (!is_on_ || run == 0) return;
    is_second_ ? await_threads(2, kThreads) : await_threads(1, kThreads);
    for_each_four(sums, [](float(&four)[4], uint32_t place) {
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
                   : "r"(place)
                   : "memory");
    });
  }
  __device__ void pass(typename Shape::Sums& sums, int run) const {
    if (!is_on_ || run + Shape::kRuns >= runs_) return;
    for_each_four(sums, [](float(&four)[4], uint32_t place) {
      asm volatile("st.shared.v4.f32 [%4], {%0, %1, %2, %3};" ::"f"(four[0]), "f"(four[1]),
                   "f"(four[2]), "f"(four[3]), "r"(place)
                   : "memory");
    });
    is_second_ ? pass_barrier(1, kThreads) : pass_barrier(2, kThreads);
  }

 private:
  static constexpr int kThreads = 2 * kWarpgroupThreads;

  template <class Body>
  __device__ void for_each_four(typename Shape::Sums& sums, const Body& body) const {
    constexpr int kFours = Shape::kSums / 4;
    constexpr int kOctets = kFours / Shape::kPanels;
#pragma unroll
    for (int i = 0; i < kFours; ++i)
      body(sums[i / kOctets][i % kOctets], place_ + i * kWarpgroupThreads * sizeof(float4));
  }

  bool is_on_;
  bool is_second_;
  int runs_;
  uint32_t place_;
};

}  // namespace outrider
