#pragma once

// An FP8 group of 128 outputs lies in eight warps of a swapped GEMM, and so in several thread
// blocks of a cluster. Each warp sends its rows' largest magnitudes to all of them, which spares a
// kernel that would only quantise.

#include "core/cuda/warp.cuh"
#include "engine/ops/activations.h"
#include "engine/ops/cuda/box_copy.cuh"

namespace outrider {

class GroupTops {
 public:
  static constexpr int kWarpOutputs = 16;
  static constexpr int kWarps = kFp8Group / kWarpOutputs;

  // A warp can be one exchange ahead of another block, so exchanges take two places in turn.
  using Places = float4[2][kWarps][4];
  using Barriers = PhaseBarrier[2];

  // `places` is a shared address.
  __device__ GroupTops(uint32_t places, Barriers& arrived)
      : places_(*static_cast<Places*>(__cvta_shared_to_generic(places))), arrived_(arrived) {}

  // Lanes with the same place in their quads hold the same four rows. `warp` counts within the
  // group.
  __device__ void exchange(float (&tops)[4], int warp, int blocks) {
    const int lane = threadIdx.x % kWarpSize;
    PhaseBarrier& arrived = arrived_[turn_ % 2];
    const auto& places = places_[turn_ % 2];
    if (threadIdx.x == 0) arrive_expecting(arrived, sizeof(places));
    greatest_of_quads(tops);
    if (lane / 4 < blocks) send_to_block(lane / 4, &places[warp][lane % 4], tops, arrived);
    arrived.await_phase(turn_++ / 2);
    const float4 sent = places[lane / 4][lane % 4];
    memcpy(tops, &sent, sizeof(sent));
    greatest_of_quads(tops);
  }

 private:
  __device__ static void greatest_of_quads(float (&tops)[4]) {
#pragma unroll
    for (int distance = 4; distance < kWarpSize; distance *= 2) {
#pragma unroll
      for (float& top : tops) top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, distance));
    }
  }

  Places& places_;
  Barriers& arrived_;
  unsigned turn_ = 0;
};

}  // namespace outrider
