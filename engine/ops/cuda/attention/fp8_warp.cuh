#pragma once

// FP8 keys and values for one warp with up to 16 queries, as in decoding. Widening a tile in shared
// memory takes longer than reading it, so here the codes stay as they are until they are in
// registers, and no warp waits for another.
//
// A lane then holds 4 neighbouring elements of each 16, where the tensor cores' layout has two
// pairs. For the scores that permutes the terms within one instruction, which on Hopper changes no
// bit. For the values it permutes the columns of the sums. LaneQueries has both in its "fours".

#include "engine/ops/cuda/attention/kv_ring.cuh"

namespace outrider {

template <int kHeadDim>
struct Fp8Tile {
  static constexpr int kChunks = kHeadDim / kChunkBytes;
  static constexpr int kBytes = 2 * tile_keys(kHeadDim) * kHeadDim;

  uint32_t keys;

  __device__ uint32_t values() const { return keys + kBytes / 2; }
};

inline constexpr int kFp8WarpStages = 2;

// As KvRing, for a block of one warp. It copies one tile while the one before is multiplied.
template <int kHeadDim>
class Fp8WarpRing {
  using Tile = Fp8Tile<kHeadDim>;

 public:
  __device__ Fp8WarpRing(uint32_t memory, const KvLayer& kv, const KvSource& source)
      : memory_(memory), kv_(kv), source_(source), position_(source.positions.begin) {
    look_up_pages();
  }

  __device__ Range positions() const { return source_.positions; }
  __device__ Tile first() const { return {memory_}; }
  __device__ Tile after(Tile tile) const {
    return {tile.keys == memory_ ? memory_ + Tile::kBytes : memory_};
  }

  __device__ void await_tile() const {
    await_copies<0>();
    __syncwarp();
  }

  __device__ void copy_tile() {
    if (position_ >= source_.positions.end) return;
    const int key = threadIdx.x / Tile::kChunks;
#pragma unroll
    for (int first = 0; first < tile_keys(kHeadDim); first += kPageTokens) {
      const int page = __shfl_sync(kAllLanes, pages_, copied_pages_++);
      const int64_t offset = kv_.offset_in(page, 0, source_.head) + threadIdx.x * kChunkBytes;
#pragma unroll
      for (int turn = 0; turn < kPageTokens; turn += kWarpSize / Tile::kChunks) {
        const auto copy = [&](uint32_t tile, const void* pool) {
          copy_chunk(tile + (first + turn) * kHeadDim + threadIdx.x * kChunkBytes,
                     twist_of<Tile::kChunks>(turn + key),
                     static_cast<const uint8_t*>(pool) + offset + turn * kHeadDim,
                     first + turn < source_.positions.end - position_ - key, source_.policy);
        };
        copy(target_.keys, kv_.keys);
        copy(target_.values(), kv_.values);
      }
    }
    commit_copies();
    position_ += tile_keys(kHeadDim);
    target_ = after(target_);
    if (copied_pages_ == kWarpSize) look_up_pages();
  }

 private:
  // A page for each lane.
  __device__ void look_up_pages() {
    const int position = position_ + threadIdx.x * kPageTokens;
    pages_ = position < source_.positions.end
                 ? read_early(kv_.table.of(source_.slot) + position / kPageTokens)
                 : 0;
    copied_pages_ = 0;
  }

  uint32_t memory_;
  const KvLayer& kv_;
  KvSource source_;
  int position_;  // of the next tile to copy
  Tile target_ = first();
  int pages_;
  int copied_pages_;
};

// As the two of matmuls.cuh.
template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_keys(Scores<kHeadDim>& scores, uint32_t (&queries)[kHeadDim / 16][4],
                              Fp8Tile<kHeadDim> tile, const Meanwhile& meanwhile) {
  constexpr int kGroups = tile_keys(kHeadDim) / 8;
  meanwhile();
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) scores[i / 4][i % 4] = 0;
#pragma unroll
  for (int step = 0; step < tile.kChunks; ++step) {
#pragma unroll
    for (int group = 0; group < kGroups; group += 4) {
      uint32_t codes[4];
      load_matrices(codes, tile.keys + swizzled<tile.kChunks>(8 * group + threadIdx.x, step));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint2 keys = widen_fp8_codes(codes[i]);
        multiply_add<T>(scores[group + i], queries[step], keys.x, keys.y);
      }
    }
  }
}

template <class T, int kHeadDim, class Meanwhile>
__device__ void multiply_values(ValueSums<kHeadDim>& sums, bool adds,
                                const Scores<kHeadDim>& weights, Fp8Tile<kHeadDim> tile,
                                const Meanwhile& meanwhile) {
  uint32_t rounded[tile_keys(kHeadDim) / 16][4];
  round_to_operand<T>(rounded, weights);
  meanwhile();
  if (!adds) {
#pragma unroll
    for (int i = 0; i < kHeadDim / 2; ++i) sums[i / 4][i % 4] = 0;
  }
#pragma unroll
  for (int step = 0; step < tile_keys(kHeadDim) / 16; ++step) {
#pragma unroll
    for (int chunk = 0; chunk < tile.kChunks; chunk += 2) {
      uint32_t codes[4];  // each has two columns of two keys
      load_matrices_transposed(codes,
                               tile.values() + swizzled<tile.kChunks>(16 * step + threadIdx.x % 16,
                                                                      chunk + threadIdx.x / 16));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint2 first = widen_fp8_codes(__byte_perm(codes[2 * i], 0, 0x3120));
        const uint2 second = widen_fp8_codes(__byte_perm(codes[2 * i + 1], 0, 0x3120));
        multiply_add<T>(sums[2 * (chunk + i)], rounded[step], first.x, second.x);
        multiply_add<T>(sums[2 * (chunk + i) + 1], rounded[step], first.y, second.y);
      }
    }
  }
}

}  // namespace outrider
