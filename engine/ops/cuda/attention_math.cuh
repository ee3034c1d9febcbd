#pragma once

// What one warp computes for its 16 queries. Scores are in units of log2.

#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {

inline constexpr int kTileKeys = 64;

// Segments grow with the position: short ones spread a short context over many blocks, and long
// ones keep a long context's partial results small. Each is a whole number of tiles.
__host__ __device__ constexpr int segment_of(int position) {
  if (position < 2048) return position / 128;
  return position < 8192 ? 8 + position / 256 : 24 + position / 512;
}

__host__ __device__ constexpr int segment_start(int segment) {
  if (segment < 16) return segment * 128;
  return segment < 40 ? (segment - 8) * 256 : (segment - 24) * 512;
}

static_assert(segment_start(segment_of(2048)) == 2048 && segment_of(2047) + 1 == segment_of(2048));
static_assert(segment_start(segment_of(8192)) == 8192 && segment_of(8191) + 1 == segment_of(8192));

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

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
struct Softmax {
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
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      const Fold fold(maximum[query], segment.maximum[query]);
      maximum[query] = fold.maximum;
      sum[query] = fold(sum[query], segment.sum[query]);
#pragma unroll
      for (int i = 0; i < kHeadDim / 4; ++i) {
        float& value = values[i / 2][2 * query + i % 2];
        value = fold(value, segment.values[i / 2][2 * query + i % 2]);
      }
    }
  }

  // Turns a tile's scores into weights, and rescales what came before to the new maximum.
  __device__ void weigh(float (&scores)[kTileKeys / 8][4]) {
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      float top = maximum[query];
#pragma unroll
      for (auto& group : scores) top = fmaxf(top, fmaxf(group[2 * query], group[2 * query + 1]));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float reference = reference_of(top);
      const float decay = fast_exp2(maximum[query] - reference);
      maximum[query] = top;
      sum[query] *= decay;
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        float& score = scores[i / 2][2 * query + i % 2];
        score = fast_exp2(score - reference);
        sum[query] += score;
      }
#pragma unroll
      for (int i = 0; i < kHeadDim / 4; ++i) values[i / 2][2 * query + i % 2] *= decay;
    }
  }
};

// One tile of keys and values in shared memory.
struct KvTile {
  uint32_t keys;
  uint32_t values;
  int first_position;
};

// A warp's queries as tensor-core operands, and the last position that each may see.
template <class T, int kHeadDim>
struct Queries {
  static constexpr int kChunks = kHeadDim / 8;

  uint32_t fragments[kHeadDim / 16][4];
  int position[2];
  float scale;

  __device__ void attend(const KvTile& tile, Softmax<kHeadDim>& softmax) const {
    const int lane = threadIdx.x % kWarpSize;
    float scores[kTileKeys / 8][4] = {};
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
#pragma unroll
      for (int group = 0; group < kTileKeys / 8; group += 2) {
        uint32_t keys[4];
        load_matrices(keys, tile.keys + swizzled<kChunks>((group + lane / 16) * 8 + lane % 8,
                                                          2 * step + lane / 8 % 2));
        multiply_add<T>(scores[group], fragments[step], keys[0], keys[1]);
        multiply_add<T>(scores[group + 1], fragments[step], keys[2], keys[3]);
      }
    }
    const int first_key = tile.first_position + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) {
      float& score = scores[i / 4][i % 4];
      const bool visible = i / 4 * 8 + i % 2 <= position[i % 4 / 2] - first_key;
      score = visible ? score * scale : -INFINITY;
    }
    softmax.weigh(scores);
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
      const auto& low = scores[2 * step];
      const auto& high = scores[2 * step + 1];
      const uint32_t weights[4] = {pack_pair<T>(low[0], low[1]), pack_pair<T>(low[2], low[3]),
                                   pack_pair<T>(high[0], high[1]), pack_pair<T>(high[2], high[3])};
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += 2) {
        uint32_t values[4];
        load_matrices_transposed(
            values, tile.values + swizzled<kChunks>(step * 16 + lane % 16, chunk + lane / 16));
        multiply_add<T>(softmax.values[chunk], weights, values[0], values[1]);
        multiply_add<T>(softmax.values[chunk + 1], weights, values[2], values[3]);
      }
    }
  }
};

}  // namespace outrider
