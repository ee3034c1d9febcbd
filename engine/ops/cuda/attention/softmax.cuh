#pragma once

// The online softmax of one warp's 16 queries, in the tensor cores' layout: a lane has a share of
// two queries, and elements 0 and 1 of each group of four are the first's. Maxima are scaled
// scores, in units of log2. Every attention kernel uses these, so that all give the same bits.

#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/quantize.cuh"
#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

// A warpgroup has registers for 256 columns of a head. Two share a wider head, a part each.
__host__ __device__ constexpr int head_parts(int head_dim) { return head_dim > 256 ? 2 : 1; }
template <int kHeadDim>
inline constexpr int kPartColumns = kHeadDim / head_parts(kHeadDim);
template <int kHeadDim>
__device__ int head_part() {
  return head_parts(kHeadDim) > 1 ? threadIdx.x / kWarpgroupThreads : 0;
}

// The keys of one step of the softmax. Wide heads leave registers and shared memory for fewer.
__host__ __device__ constexpr int tile_keys(int head_dim, bool has_warpgroups = kHasWarpgroups) {
  if (head_dim <= 128) return 64;
  return head_dim == 256 || has_warpgroups ? 32 : 16;
}
template <int kHeadDim>
using Scores = float[tile_keys(kHeadDim) / 8][4];
template <int kHeadDim>
using ValueSums = float[kPartColumns<kHeadDim> / 8][4];

// What to subtract from scores. With no key seen yet, -inf minus -inf would be NaN.
__device__ inline float reference_of(float maximum) { return maximum == -INFINITY ? 0 : maximum; }

// Folds a segment into the segments before it. A segment with no visible key changes no bit.
struct Fold {
  float maximum;
  float total_weight;
  float segment_weight;

  __device__ Fold(float total_maximum, float segment_maximum)
      : maximum(fmaxf(total_maximum, segment_maximum)),
        total_weight(fast_exp2(total_maximum - reference_of(maximum))),
        segment_weight(fast_exp2(segment_maximum - reference_of(maximum))) {}

  __device__ float operator()(float total, float segment) const {
    return fmaf(segment, segment_weight, total * total_weight);
  }
};

// Rescales the sums of earlier values to new maxima.
struct Decay {
  float factors[2] = {1, 1};
  bool is_needed = false;  // by any lane

  template <int kGroups>
  __device__ void apply(float (&sums)[kGroups][4]) const {
    if (!is_needed) return;
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) sums[i / 4][i % 4] *= factors[i % 4 / 2];
  }
};

struct SoftmaxStatistics {
  // A query keeps its maximum until a score passes it by this, so rescaling is rare.
  static constexpr float kSlack = 6;

  float maximum[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};  // this lane's share, except in what close() returns

  // Turns a tile's scores into weights.
  template <int kGroups>
  __device__ Decay weigh(float (*scores)[4], float scale) {
    float tops[2];
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      float halves[2] = {scores[0][2 * query], scores[0][2 * query + 1]};
#pragma unroll
      for (int i = 2; i < 2 * kGroups; ++i) {
        halves[i % 2] = fmaxf(halves[i % 2], scores[i / 2][2 * query + i % 2]);
      }
      tops[query] = fmaxf(halves[0], halves[1]) * scale;
    }
    Decay decay;
    decay.is_needed =
        __any_sync(kAllLanes, tops[0] > maximum[0] + kSlack || tops[1] > maximum[1] + kSlack);
    if (decay.is_needed) {
#pragma unroll
      for (int query = 0; query < 2; ++query) {
        const float top = top_of_lanes<4>(tops[query]);
        const bool rises = top > maximum[query] + kSlack;
        decay.factors[query] = rises ? fast_exp2(maximum[query] - top) : 1;
        maximum[query] = rises ? top : maximum[query];
        sum[query] *= decay.factors[query];
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) {
      const int query = i % 4 / 2;
      float& score = scores[i / 4][i % 4];
      score = fast_exp2(fmaf(score, scale, -reference_of(maximum[query])));
      sum[query] += score;
    }
    return decay;
  }

  // Returns the statistics of each query whose segment `ends`, and starts it afresh: its next Decay
  // is then zero. The other gets those of a segment with no visible key.
  __device__ SoftmaxStatistics close(const bool (&ends)[2]) {
    SoftmaxStatistics closed;
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      float whole = sum[query] + __shfl_xor_sync(kAllLanes, sum[query], 1);
      whole += __shfl_xor_sync(kAllLanes, whole, 2);
      if (!ends[query]) continue;
      closed.maximum[query] = maximum[query];
      closed.sum[query] = whole;
      maximum[query] = -INFINITY;
      sum[query] = 0;
    }
    return closed;
  }
};

// The segments so far, folded. Of a query's groups of 8 columns, the first kHeld stay in registers.
// A wide head leaves none for the others, which go to local memory.
template <int kHeadDim, int kHeld>
class SoftmaxTotal {
  static constexpr int kGroups = kPartColumns<kHeadDim> / 8;

 public:
  using Storage = float4[kGroups > kHeld ? kGroups - kHeld : 1];

  __device__ SoftmaxTotal(const SoftmaxStatistics& start, Storage& storage) : statistics_(start) {
    // A pointer that the compiler cannot follow keeps the storage in memory.
    if constexpr (kGroups > kHeld) {
      size_t address = __cvta_generic_to_local(storage);
      asm volatile("" : "+l"(address));
      stored_ = static_cast<float4*>(__cvta_local_to_generic(address));
    }
  }

  __device__ void fold(const SoftmaxStatistics& closed, const ValueSums<kHeadDim>& segment) {
    fold_each(closed, segment, [&](int group, float4 sums) {
      (group < kHeld ? held_[group] : stored_[group - kHeld]) = sums;
    });
    has_stored_ = true;
  }

  // Folds the last segment, and leaves the attention's results in its place.
  __device__ void finish(const SoftmaxStatistics& closed, ValueSums<kHeadDim>& segment) {
    float scales[2];
    fold_each(closed, segment, [&](int group, float4 sums) {
      for (int query = 0; group == 0 && query < 2; ++query) {
        scales[query] = __frcp_rn(statistics_.sum[query]);
      }
      segment[group][0] = sums.x * scales[0];
      segment[group][1] = sums.y * scales[0];
      segment[group][2] = sums.z * scales[1];
      segment[group][3] = sums.w * scales[1];
    });
  }

 private:
  template <class Take>
  __device__ void fold_each(const SoftmaxStatistics& closed, const ValueSums<kHeadDim>& segment,
                            const Take& take) {
    const Fold folds[2] = {{statistics_.maximum[0], closed.maximum[0]},
                           {statistics_.maximum[1], closed.maximum[1]}};
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      statistics_.maximum[query] = folds[query].maximum;
      statistics_.sum[query] = folds[query](statistics_.sum[query], closed.sum[query]);
    }
    constexpr int kTurn = kGroups > kHeld ? 8 : 1;  // loads should go several at a time
#pragma unroll
    for (int first = 0; first < kGroups; first += kTurn) {
      float4 totals[kTurn] = {};
#pragma unroll
      for (int i = 0; i < kTurn; ++i) {
        if (first + i < kHeld) {
          totals[i] = held_[first + i];
        } else if (has_stored_) {
          totals[i] = stored_[first + i - kHeld];
        }
      }
      if (kTurn > 1) __syncwarp();
#pragma unroll
      for (int i = 0; i < kTurn; ++i) {
        const float* added = segment[first + i];
        take(first + i, {folds[0](totals[i].x, added[0]), folds[0](totals[i].y, added[1]),
                         folds[1](totals[i].z, added[2]), folds[1](totals[i].w, added[3])});
      }
    }
  }

  SoftmaxStatistics statistics_;
  float4 held_[kHeld > 0 ? kHeld : 1] = {};
  float4* stored_ = nullptr;
  bool has_stored_ = false;
};

// Rounds the results of one matmul, which have the layout of the operand a of another.
template <class T, int kGroups>
__device__ void round_to_operand(uint32_t (&rounded)[kGroups / 2][4],
                                 const float (&sums)[kGroups][4]) {
#pragma unroll
  for (int i = 0; i < 2 * kGroups; ++i) {
    rounded[i / 4][i % 4] = pack_pair<T>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
  }
}

}  // namespace outrider
