#pragma once

// Brings one head's keys and values from their pages to shared memory, a tile at a time.

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention/fp8_page.cuh"
#include "engine/ops/cuda/attention/softmax.cuh"
#include "engine/ops/cuda/named_barrier.cuh"
#include "engine/ops/cuda/warpgroup.cuh"
#include "engine/ops/kv_layout.h"

namespace outrider {

// Some GPUs without warpgroups have only 99 KiB of shared memory.
__host__ __device__ constexpr int tiles_ahead(int head_dim, bool has_warpgroups = kHasWarpgroups) {
  return head_parts(head_dim) > 1 && !has_warpgroups ? 1 : 2;
}

__host__ __device__ constexpr int kv_tile_bytes(int head_dim,
                                                bool has_warpgroups = kHasWarpgroups) {
  return 4 * tile_keys(head_dim, has_warpgroups) * head_dim;
}

// The keys of a tile, and then its values. A wide head is cut into panels of 64 elements. Where it
// has parts, a warpgroup copies and multiplies its own, and `keys` is the first panel of that.
template <int kHeadDim>
struct KvTile {
  static constexpr int kPanelChunks = kHeadDim < 64 ? kHeadDim / 8 : 8;
  static constexpr int kPanelBytes = tile_keys(kHeadDim) * kPanelChunks * kChunkBytes;

  uint32_t keys;

  __device__ uint32_t values() const { return keys + kv_tile_bytes(kHeadDim) / 2; }
  __device__ static uint32_t place(int key, int chunk) {
    return chunk / kPanelChunks * kPanelBytes + swizzled<kPanelChunks>(key, chunk % kPanelChunks);
  }
};

struct KvSource {
  int slot;
  int head;
  Range positions;  // starts a tile; what lies past its end arrives as zeros
  CachePolicy policy;
};

// Every thread of a block of one or two warpgroups calls start(), and await_tile() and then
// copy_tile() once for each tile. That overwrites the tile `stages - kTilesAhead` before the one
// just awaited.
template <int kHeadDim, bool kFp8>
class KvRing {
 public:
  __device__ KvRing(uint32_t memory, int part, int stages, const KvLayer& kv,
                    const KvSource& source)
      : memory_(memory + KvTile<kHeadDim>::place(0, part * kChunks)),
        stages_(stages),
        kv_(kv),
        source_(source) {
    pages_ = page_at(source.positions.begin + first_key() + lane() * kTileKeys);
  }

  // Brings the first tiles into L2, which is harmless while their last keys are still being
  // written.
  __device__ void prefetch() const {
    constexpr int kLineValues = 128 / sizeof(Stored);
    constexpr int kWarpValues = kWarpKeys * kHeadDim;
    constexpr int kPrefetchedKeys = 128;
    const int first = (head_part<kHeadDim>() * kWarpSize + lane()) * kLineValues;
#pragma unroll
    for (int tile = 0; tile < kPrefetchedKeys / kTileKeys; ++tile) {
      const int64_t offset =
          kv_.offset_in(__shfl_sync(kAllLanes, pages_, tile), first_key(), source_.head) + first;
      if (first >= kWarpValues) continue;
      prefetch_to_l2(static_cast<const Stored*>(kv_.keys) + offset);
      prefetch_to_l2(static_cast<const Stored*>(kv_.values) + offset);
    }
  }

  __device__ void start() {
    for (int i = 0; i < kTilesAhead; ++i) copy_tile();
  }

  __device__ Range positions() const { return source_.positions; }
  __device__ KvTile<kHeadDim> first() const { return {memory_}; }
  __device__ KvTile<kHeadDim> after(KvTile<kHeadDim> tile) const {
    const uint32_t next = tile.keys + kv_tile_bytes(kHeadDim);
    return {next == memory_ + stages_ * kv_tile_bytes(kHeadDim) ? memory_ : next};
  }

  __device__ void await_tile() {
    await_copies<kTilesAhead - 1>();
    if constexpr (kFp8) {
      if (takes_keys()) Page::template widen<4>(places_in(awaited_.keys));
      if (takes_values()) Page::template widen<4>(places_in(awaited_.values()));
      awaited_ = after(awaited_);
    }
    publish_to_warpgroups();
    await_threads(1, blockDim.x);
  }

  // A warp copies one page, or some of one. Its lanes look up the pages of 32 tiles at once.
  __device__ void copy_tile() {
    static_assert(kPageTokens % kWarpKeys == 0);
    const int tile_position = source_.positions.begin + copied_ * kTileKeys;
    if (tile_position < source_.positions.end) {
      const int position = tile_position + first_key();
      if (copied_ % kWarpSize == 0 && copied_ > 0) pages_ = page_at(position + lane() * kTileKeys);
      const int64_t page = __shfl_sync(kAllLanes, pages_, copied_ % kWarpSize);
      const int64_t offset =
          ((page * kv_.heads + source_.head) * kPageTokens + first_key() % kPageTokens) * kHeadDim;
      const int real_keys = source_.positions.end - position;
      if (takes_keys()) copy_page(target_.keys, kv_.keys, offset, real_keys);
      if (takes_values()) copy_page(target_.values(), kv_.values, offset, real_keys);
      target_ = after(target_);
      ++copied_;
    }
    commit_copies();
  }

 private:
  static constexpr int kTileKeys = tile_keys(kHeadDim);
  static constexpr int kTilesAhead = tiles_ahead(kHeadDim);
  static constexpr int kChunks = kPartColumns<kHeadDim> / 8;
  static constexpr int kWarpKeys = kTileKeys / kWarpgroupWarps;
  using Stored = std::conditional_t<kFp8, uint8_t, uint16_t>;
  using Page = Fp8Page<kWarpKeys, kPartColumns<kHeadDim>, kHeadDim>;

  // The warpgroups of two Q tiles share the copying.
  __device__ static bool takes_keys() {
    return head_parts(kHeadDim) > 1 || threadIdx.x < kWarpgroupThreads;
  }
  __device__ static bool takes_values() {
    return head_parts(kHeadDim) > 1 || threadIdx.x >= blockDim.x - kWarpgroupThreads;
  }
  __device__ static auto places_in(uint32_t tile) {
    return [=](int key, int chunk) {
      return tile + KvTile<kHeadDim>::place(first_key() + key, chunk);
    };
  }

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int first_key() {
    return threadIdx.x / kWarpSize % kWarpgroupWarps * kWarpKeys;
  }

  __device__ int page_at(int position) const {
    return position < source_.positions.end
               ? read_early(kv_.table.of(source_.slot) + position / kPageTokens)
               : 0;
  }

  __device__ void copy_page(uint32_t tile, const void* pool, int64_t offset, int real_keys) const {
    if constexpr (kFp8) {
      Page::copy(static_cast<const Stored*>(pool) + offset +
                     head_part<kHeadDim>() * kPartColumns<kHeadDim>,
                 real_keys, source_.policy, places_in(tile));
    } else {
      copy_16_bit_page(tile, pool, offset, real_keys);
    }
  }

  __device__ void copy_16_bit_page(uint32_t tile, const void* pool, int64_t offset,
                                   int real_keys) const {
    constexpr int kTurnKeys = kWarpSize / kChunks;
    const uint16_t* chunks = static_cast<const uint16_t*>(pool) + offset +
                             (head_part<kHeadDim>() * kChunks + lane()) * 8;
    const int key = lane() / kChunks;
    constexpr int kPanelChunks = KvTile<kHeadDim>::kPanelChunks;
    constexpr int kRowBytes = kPanelChunks * kChunkBytes;
    // Where a warp copies one key at a time, the twist alone would be a constant: see copy_chunk().
    const int twisted = kTurnKeys == 1 ? lane() % kPanelChunks : 0;
    const uint32_t first = tile + KvTile<kHeadDim>::place(0, lane() % kChunks - twisted) +
                           (first_key() + key) * kRowBytes;
#pragma unroll
    for (int turn = 0; turn < kWarpKeys; turn += kTurnKeys) {
      copy_chunk(first + turn * kRowBytes,
                 twist_of<kPanelChunks>((kWarpKeys < 8 ? first_key() : 0) + turn + key) ^
                     twisted * kChunkBytes,
                 chunks + turn * kHeadDim, turn < real_keys - key, source_.policy);
    }
  }

  uint32_t memory_;
  int stages_;
  const KvLayer& kv_;
  KvSource source_;
  KvTile<kHeadDim> target_ = first();
  KvTile<kHeadDim> awaited_ = first();  // next
  int copied_ = 0;
  int pages_ = 0;
};

}  // namespace outrider
