#pragma once

// The two products of a warp's 16 queries with a tile. Each runs `meanwhile` once, if it can while
// the tensor cores work.

#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kv_ring.cuh"

namespace outrider {

// If so, the warps of a warpgroup must call the products together.
template <int kHeadDim>
inline constexpr bool kAttendsByWarpgroup = kHasWarpgroups&& kHeadDim >= 64;

// scores = queries * keys^T.
template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_keys(Scores<kHeadDim>& scores, uint32_t (&queries)[kHeadDim / 16][4],
                              KvTile<kHeadDim> tile, const Meanwhile& meanwhile) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  if constexpr (kAttendsByWarpgroup<kHeadDim>) {
    const auto start = [&] {
#pragma unroll
      for (int step = 0; step < kHeadDim / 16; ++step) {
        const uint64_t keys = describe_operand(tile.keys, tile.place(0, 2 * step));
        if constexpr (kTileKeys == 64) {
          start_warpgroup_product<T, false>(scores, queries[step], keys, step > 0);
        } else {
          start_narrow_product<T>(scores, queries[step], keys, step > 0);
        }
      }
    };
    run_warpgroup_products(scores, queries, start, meanwhile);
  } else {
    meanwhile();
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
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

// sums = weights * values, plus sums if it `adds`.
template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_values(float (&sums)[kHeadDim / 8][4], bool adds,
                                const Scores<kHeadDim>& weights, KvTile<kHeadDim> tile,
                                const Meanwhile& meanwhile) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  uint32_t rounded[kTileKeys / 16][4];
#pragma unroll
  for (int i = 0; i < kTileKeys / 4; ++i) {
    rounded[i / 4][i % 4] = pack_pair<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  }
  if constexpr (kAttendsByWarpgroup<kHeadDim>) {
    const auto start = [&] {
#pragma unroll
      for (int step = 0; step < kTileKeys / 16; ++step) {
#pragma unroll
        for (int chunk = 0; chunk < kHeadDim / 8; chunk += tile.kPanelChunks) {
          start_warpgroup_product<T, true>(
              sums + chunk, rounded[step],
              describe_operand(tile.values(), tile.place(step * 16, chunk)), adds || step > 0);
        }
      }
    };
    run_warpgroup_products(sums, rounded, start, meanwhile);
  } else {
    meanwhile();
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kHeadDim / 2; ++i) sums[i / 4][i % 4] = adds ? sums[i / 4][i % 4] : 0;
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
#pragma unroll
      for (int chunk = 0; chunk < kHeadDim / 8; chunk += 2) {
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
