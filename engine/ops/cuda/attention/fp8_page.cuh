#pragma once

// Brings FP8 keys or values into a shared tile of float16, which holds every E4M3 value exactly.
// A lane's 16 codes land in one of the two chunks that they will fill, and the same lane widens
// them in place. So FP8 needs no shared memory and no barrier of its own.

#include <type_traits>

#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

// What the tensor cores multiply in the attention of a model of type T.
template <class T, bool kFp8>
using AttentionOperand = std::conditional_t<kFp8, __half, T>;

template <class Operand, class T>
__device__ uint32_t converted_pair(uint32_t pair) {
  if constexpr (std::is_same_v<Operand, T>) return pair;
  const float2 values = unpack_pair<T>(pair);
  return pack_pair<Operand>(values.x, values.y);
}

// Four codes as two pairs of float16.
__device__ inline uint2 widen_fp8_codes(uint32_t codes) {
  uint2 pairs;
  if constexpr (kHasWarpgroups) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
        "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
        : "=r"(pairs.x), "=r"(pairs.y)
        : "r"(codes));
  } else {
    const auto widen = [](uint32_t high_bytes) {
      const uint32_t magnitudes = high_bytes >> 1 & 0x3F803F80;
      const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;
      uint32_t pair;  // times 256, for the other bias of the exponent
      asm("mul.rn.f16x2 %0, %1, %2;"
          : "=r"(pair)
          : "r"((high_bytes & 0x80008000) | nans | magnitudes), "r"(0x5C005C00));
      return pair;
    };
    pairs = {widen(__byte_perm(codes, 0, 0x1404)), widen(__byte_perm(codes, 0, 0x3424))};
  }
  return pairs;
}

// One warp's kKeys rows of a page, each with kColumns of a head's kHeadDim. `place(key, chunk)` is
// a shared address, and those of chunks 2i and 2i + 1 must differ in one bit.
template <int kKeys, int kColumns, int kHeadDim>
class Fp8Page {
 public:
  // The rows from `real_keys` on arrive as zeros.
  template <class Place>
  __device__ static void copy(const uint8_t* codes, int real_keys, CachePolicy policy,
                              const Place& place) {
    codes += key() * kHeadDim + lane() % kKeyLanes * kChunkBytes;
#pragma unroll
    for (int turn = 0; turn < kKeys; turn += kTurnKeys) {
      copy_chunk(place(turn + key(), even_chunk()), is_odd() ? kChunkBytes : 0,
                 codes + turn * kHeadDim, turn < real_keys - key(), policy);
    }
  }

  // Once this thread's copies have arrived. It loads up to kBatch chunks before it stores any.
  template <int kBatch, class Place>
  __device__ static void widen(const Place& place) {
    constexpr int kLoads = kBatch < kKeys / kTurnKeys ? kBatch : kKeys / kTurnKeys;
    const auto chunk = [&](int turn, bool odd) -> uint4& {
      const uint32_t address = place(turn + key(), even_chunk()) ^ (odd ? kChunkBytes : 0);
      return *static_cast<uint4*>(__cvta_shared_to_generic(address));
    };
    const auto widened = [](uint32_t low, uint32_t high) {
      const uint2 first = widen_fp8_codes(low);
      const uint2 second = widen_fp8_codes(high);
      return uint4{first.x, first.y, second.x, second.y};
    };
    const bool odd = is_odd();
#pragma unroll
    for (int first = 0; first < kKeys; first += kLoads * kTurnKeys) {
      uint4 codes[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) codes[i] = chunk(first + i * kTurnKeys, odd);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const auto [x, y, z, w] = codes[i];
        chunk(first + i * kTurnKeys, odd) = widened(odd ? z : x, odd ? w : y);
        chunk(first + i * kTurnKeys, !odd) = widened(odd ? x : z, odd ? y : w);
      }
    }
  }

 private:
  static constexpr int kKeyLanes = kColumns / kChunkBytes;
  static constexpr int kTurnKeys = kWarpSize / kKeyLanes;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int key() { return lane() / kKeyLanes; }
  __device__ static int even_chunk() { return lane() % kKeyLanes * 2; }
  // Which of its chunks a lane takes first, so that eight lanes meet in no bank.
  __device__ static bool is_odd() { return (lane() & (kKeyLanes >= 8 ? 4 : 8)) != 0; }
};

}  // namespace outrider
