#pragma once

// The softmax of one warp's 16 queries. Maxima are scaled scores, in units of log2.

#include "core/cuda/element.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/fast_math.cuh"

namespace outrider {

// The widest head leaves registers, and shared memory, for only half a tile.
__host__ __device__ constexpr int tile_keys(int head_dim) { return head_dim > 128 ? 32 : 64; }
template <int kHeadDim>
using Scores = float[tile_keys(kHeadDim) / 8][4];

// Segments grow with the position: short ones spread a short context over many blocks, and long
// ones keep a long context's partial results small. Each is a whole number of tiles, and starts at
// a multiple of its length.
__host__ __device__ constexpr int segment_length_at(int position) {
  if (position < 2048) return 128;
  return position < 8192 ? 256 : 512;
}

__host__ __device__ constexpr int segment_of(int position) {
  if (position < 2048) return position / 128;
  return position < 8192 ? 8 + position / 256 : 24 + position / 512;
}

__host__ __device__ constexpr bool starts_segment(int position) {
  return (position & (segment_length_at(position) - 1)) == 0;
}

static_assert(segment_of(2047) + 1 == segment_of(2048) && segment_of(8191) + 1 == segment_of(8192));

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

// A softmax in progress, in the tensor cores' layout: a lane has a share of two queries.
template <int kHeadDim>
struct alignas(16) Softmax {
  static constexpr int kTileKeys = tile_keys(kHeadDim);
  // With so many values, a query keeps its maximum until a score passes it by kSlack.
  static constexpr bool kRescalesSeldom = kHeadDim > 128;
  static constexpr float kSlack = 6;

  float maximum[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};                   // this lane's share, until gather_sums()
  float values[kHeadDim / 8][4] = {};  // elements 0 and 1 are the first query's

  __device__ void gather_sums() {
#pragma unroll
    for (float& share : sum) {
      share += __shfl_xor_sync(kAllLanes, share, 1);
      share += __shfl_xor_sync(kAllLanes, share, 2);
    }
  }

  __device__ void fold(const Softmax& segment) {
    const Fold folds[2] = {{maximum[0], segment.maximum[0]}, {maximum[1], segment.maximum[1]}};
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      maximum[query] = folds[query].maximum;
      sum[query] = folds[query](sum[query], segment.sum[query]);
    }
    // The widest head's are in memory, from where they should come several at a time.
    constexpr int kTurn = kHeadDim > 128 ? 8 : 1;
#pragma unroll
    for (int first = 0; first < kHeadDim / 8; first += kTurn) {
      float totals[kTurn][4];
#pragma unroll
      for (int i = 0; i < 4 * kTurn; ++i) totals[i / 4][i % 4] = values[first + i / 4][i % 4];
      if (kTurn > 1) __syncwarp();
#pragma unroll
      for (int i = 0; i < 4 * kTurn; ++i) {
        values[first + i / 4][i % 4] =
            folds[i % 4 / 2](totals[i / 4][i % 4], segment.values[first + i / 4][i % 4]);
      }
    }
  }

  // Leaves `values` as they are, for the next tile's product to overwrite.
  __device__ void restart() {
    maximum[0] = maximum[1] = -INFINITY;
    sum[0] = sum[1] = 0;
  }

  // Turns a tile's scores into weights, and rescales what came before to the new maximum.
  __device__ void weigh(Scores<kHeadDim>& scores, float scale, bool has_values) {
    float decay[2];
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      float tops[2] = {scores[0][2 * query], scores[0][2 * query + 1]};
#pragma unroll
      for (int i = 2; i < kTileKeys / 4; ++i) {
        tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2][2 * query + i % 2]);
      }
      float top = fmaxf(tops[0], tops[1]);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      top = fmaxf(top * scale, maximum[query]);
      if (kRescalesSeldom && top <= maximum[query] + kSlack) top = maximum[query];
      const float reference = reference_of(top);
      decay[query] = fast_exp2(maximum[query] - reference);
      maximum[query] = top;
      sum[query] *= decay[query];
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        float& score = scores[i / 2][2 * query + i % 2];
        score = fast_exp2(fmaf(score, scale, -reference));
        sum[query] += score;
      }
    }
    if (!has_values) return;
    if (kRescalesSeldom && __all_sync(kAllLanes, decay[0] == 1 && decay[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < kHeadDim / 2; ++i) values[i / 4][i % 4] *= decay[i % 4 / 2];
  }
};

// Hides the keys past each of the lane's two queries' positions.
template <int kGroups>
__device__ void mask(float (&scores)[kGroups][4], int first_position, const int (&positions)[2]) {
  if (__all_sync(kAllLanes, first_position + 8 * kGroups <= min(positions[0], positions[1]) + 1)) {
    return;
  }
  const int first_key = first_position + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    if (i / 4 * 8 + i % 2 > positions[i % 4 / 2] - first_key) scores[i / 4][i % 4] = -INFINITY;
  }
}

// The same for the keys before their windows' starts.
template <int kGroups>
__device__ void mask_before(float (&scores)[kGroups][4], int first_position,
                            const int (&starts)[2]) {
  const int first_key = first_position + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    if (i / 4 * 8 + i % 2 < starts[i % 4 / 2] - first_key) scores[i / 4][i % 4] = -INFINITY;
  }
}

}  // namespace outrider
