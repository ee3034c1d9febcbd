#pragma once

// The two matmuls of a warp's 16 queries with a tile. Each runs `meanwhile` once, if it can while
// the tensor cores work.

#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention/kv_ring.cuh"

namespace outrider {

// If so, the warps of a warpgroup must call the matmuls together.
template <int kHeadDim>
inline constexpr bool kAttendsByWarpgroup = kHasWarpgroups&& kHeadDim >= 64;

// scores = queries * keys^T.
template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_keys(Scores<kHeadDim>& scores,
                              uint32_t (&queries)[kPartColumns<kHeadDim> / 16][4],
                              KvTile<kHeadDim> tile, const Meanwhile& meanwhile) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  if constexpr (kAttendsByWarpgroup<kHeadDim>) {
    const auto start = [&] {
#pragma unroll
      for (int step = 0; step < kPartColumns<kHeadDim> / 16; ++step) {
        const uint64_t keys = describe_operand(tile.keys, tile.place(0, 2 * step));
        if constexpr (kTileKeys == 64) {
          start_warpgroup_product<T, false>(scores, queries[step], keys, step > 0);
        } else {
          start_narrow_product<T>(scores, queries[step], keys, step > 0);
        }
      }
    };
    run_wgmmas(scores, queries, start, meanwhile);
  } else {
    meanwhile();
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int step = 0; step < kPartColumns<kHeadDim> / 16; ++step) {
#pragma unroll
      for (int group = 0; group < kTileKeys / 8; group += 2) {
        uint32_t keys[4];
        load_matrices(keys, tile.keys + tile.place((group + lane / 16) * 8 + lane % 8,
                                                   2 * step + lane / 8 % 2));
        multiply_add<T>(scores[group], queries[step], keys[0], keys[1]);
        multiply_add<T>(scores[group + 1], queries[step], keys[2], keys[3]);
      }
    }
  }
}

// Shared memory for add_other_part().
__host__ __device__ constexpr int exchange_bytes(int head_dim, bool has_warpgroups) {
  if (head_parts(head_dim) == 1) return 0;
  return 2 * kWarpgroupWarps * 16 * tile_keys(head_dim, has_warpgroups) * sizeof(float);
}

// Two warps that have the two parts of the same queries add each other's scores, and so get the
// same bits. A barrier of the block must lie between two calls.
template <int kGroups>
__device__ void add_other_part(float (&scores)[kGroups][4], float4* exchange) {
  constexpr int kThreads = 2 * kWarpgroupThreads;
  constexpr int kFirstBarrier = 2;  // after KvRing's
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    exchange[i * kThreads + threadIdx.x] = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
  }
  await_threads(kFirstBarrier + threadIdx.x / kWarpSize % kWarpgroupWarps, 2 * kWarpSize);
#pragma unroll
  for (int i = 0; i < kGroups; ++i) {
    const float4 other = exchange[i * kThreads + (threadIdx.x ^ kWarpgroupThreads)];
    scores[i][0] += other.x;
    scores[i][1] += other.y;
    scores[i][2] += other.z;
    scores[i][3] += other.w;
  }
}

// sums = weights * values, plus sums if it `adds`.
template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_values(ValueSums<kHeadDim>& sums, bool adds,
                                const Scores<kHeadDim>& weights, KvTile<kHeadDim> tile,
                                const Meanwhile& meanwhile) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  uint32_t rounded[kTileKeys / 16][4];
  round_to_operand<T>(rounded, weights);
  if constexpr (kAttendsByWarpgroup<kHeadDim>) {
    const auto start = [&] {
#pragma unroll
      for (int step = 0; step < kTileKeys / 16; ++step) {
#pragma unroll
        for (int chunk = 0; chunk < kPartColumns<kHeadDim> / 8; chunk += tile.kPanelChunks) {
          start_warpgroup_product<T, true>(
              sums + chunk, rounded[step],
              describe_operand(tile.values(), tile.place(step * 16, chunk)), adds || step > 0);
        }
      }
    };
    run_wgmmas(sums, rounded, start, meanwhile);
  } else {
    meanwhile();
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kPartColumns<kHeadDim> / 2; ++i)
      sums[i / 4][i % 4] = adds ? sums[i / 4][i % 4] : 0;
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
#pragma unroll
      for (int chunk = 0; chunk < kPartColumns<kHeadDim> / 8; chunk += 2) {
        uint32_t values[4];
        load_matrices_transposed(
            values, tile.values() + tile.place(step * 16 + lane % 16, chunk + lane / 16));
        multiply_add<T>(sums[chunk], rounded[step], values[0], values[1]);
        multiply_add<T>(sums[chunk + 1], rounded[step], values[2], values[3]);
      }
    }
  }
}

}  // namespace outrider
