#pragma once

// A codec holds one lane's share of a four-bit tile (four_bit.h), and widens it step by step into
// the tensor cores' operand a. A step is 16 inputs. The operand's rows r and r + 8 are the tile's
// rows 2r and 2r + 1. Decoding is as fast as memory only if a step takes about 20 instructions, so
// all of it is done on pairs of values. Its digest() is for await_shared_loads().

#include "engine/ops/cuda/tensor_core.cuh"
#include "engine/ops/weight.h"

namespace outrider {

inline constexpr int kStepInputs = 16;
inline constexpr int kTileSteps = FourBitTile::kCols / kStepInputs;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half>;
template <class T>
using PairOf = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;

template <class To, class From>
__device__ To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// The low or the high value of a pair, twice. That is free as an instruction's operand.
template <class T>
__device__ PairOf<T> twice(uint32_t pair, int which) {
  const auto values = same_bits<PairOf<T>>(pair);
  if constexpr (kIsHalf<T>) {
    return which == 0 ? __low2half2(values) : __high2half2(values);
  } else {
    return which == 0 ? __low2bfloat162(values) : __high2bfloat162(values);
  }
}

// (word & mask) | bits in one instruction, which the compiler does not find with two constants.
__device__ inline uint32_t masked_under(uint32_t word, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

// Loads from shared memory by address, which spares a loop the conversion of a pointer.
template <int kWords>
__device__ void load_words(uint32_t* words, uint32_t address) {
  if constexpr (kWords == 4) {
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(words[0]) : "r"(address) : "memory");
  }
}

class TileCodes {
 public:
  static constexpr float kSumScale = 1;

 protected:
  __device__ static int first_row() { return threadIdx.x % kWarpSize / 4 * 2; }

  __device__ void load_codes(uint32_t tile) {
    const uint32_t own = tile + threadIdx.x % kWarpSize * kChunkBytes;
    load_words<4>(words_, own);
    load_words<4>(words_ + 4, own + kWarpSize * kChunkBytes);
  }

  // A value that depends on each load of the codes and of these.
  template <int kWords>
  __device__ uint32_t digest_with(const uint32_t (&words)[kWords], int words_to_a_load = 1) const {
    uint32_t digest = words_[0] ^ words_[4];
#pragma unroll
    for (int i = 0; i < kWords; i += words_to_a_load) digest ^= words[i];
    return digest;
  }

  uint32_t words_[kTileSteps];
};

// The plain kind has one group in a tile, with scales of type T. The other takes any INT4 weight:
// it cuts each scale into two values of T, so that a weight is still rounded only once.
template <class Element, bool kPlain>
class Int4Codec : public TileCodes {
 public:
  using T = Element;

  __device__ void load(uint32_t tile, const Weight& weight, FourBitTile layout) {
    load_codes(tile);
    if (kPlain) layout.groups = 1;
    has_half_scales_ = weight.group_dtype == DType::kFloat16;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const FourBitTile places{true, layout.groups};
      const int group = part * layout.groups / kParts;
      load_words<1>(&scales_[part], tile + places.scale_byte(first_row(), group));
      asm volatile("ld.shared.u16 %0, [%1];"
                   : "=r"(zeros_[part])
                   : "r"(tile + places.zero_byte(first_row(), group))
                   : "memory");
    }
  }

  __device__ uint32_t digest() const { return digest_with(scales_) + digest_with(zeros_); }

  __device__ void widen(int step, uint32_t (&a)[4]) const {
    const int part = step * kParts / kTileSteps;
    const uint32_t zeros = __byte_perm(zeros_[part], kOffset, 0x5150);
    uint32_t high = scales_[part];
    uint32_t low = 0;
    if constexpr (!kPlain) {
      const float2 exact =
          has_half_scales_ ? unpack_pair<__half>(high) : unpack_pair<__nv_bfloat16>(high);
      high = pack_pair<T>(exact.x, exact.y);
      low = pack_pair<T>(exact.x - unpack_pair<T>(high).x, exact.y - unpack_pair<T>(high).y);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto codes =
          same_bits<PairOf<T>>(masked_under(words_[step] >> 4 * i, 0x000F000F, kOffset));
      const PairOf<T> integers = __hsub2_rn(codes, twice<T>(zeros, i % 2));
      // Bfloat16 scales lose nothing in float16 that a weight could keep.
      a[i] = same_bits<uint32_t>(kPlain || kIsHalf<T>
                                     ? __hmul2_rn(integers, twice<T>(high, i % 2))
                                     : __hfma2(integers, twice<T>(high, i % 2),
                                               __hmul2_rn(integers, twice<T>(low, i % 2))));
    }
  }

 private:
  static constexpr int kParts = kPlain ? 1 : 4;
  // Twice the power of two from which T counts in ones.
  static constexpr uint32_t kOffset = kIsHalf<T> ? 0x64006400 : 0x43004300;

  uint32_t scales_[kParts];
  uint32_t zeros_[kParts];
  bool has_half_scales_;
};

// For symmetric weights with scales in bfloat16, below 2048. A code is read as a subnormal number,
// so a single multiply-add makes it a weight, but one that is kSumScale times too small. kParts is
// at least the number of groups in a tile.
template <int kParts>
class SymmetricInt4Codec : public TileCodes {
 public:
  using T = __nv_bfloat16;
  static constexpr float kSumScale = 0x1p16F;

  __device__ void load(uint32_t tile, const Weight&, FourBitTile layout) {
    load_codes(tile);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      load_words<1>(&scales_[part], tile + FourBitTile{true}.scale_byte(
                                               first_row(), part * layout.groups / kParts));
    }
  }

  __device__ uint32_t digest() const { return digest_with(scales_); }

  __device__ void widen(int step, uint32_t (&a)[4]) const {
    const auto times = [&](uint32_t factors) {
      return same_bits<uint32_t>(
          __hmul2_rn(same_bits<PairOf<T>>(scales_[step * kParts / kTileSteps]),
                     same_bits<PairOf<T>>(factors)));
    };
    const uint32_t slopes =
        times(0x78007A00);  // 2^117 and 2^113: the second row's codes lie higher
    const uint32_t offsets = times(0xB900B900);  // -kSymmetricZero / kSumScale
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t codes = words_[step] >> i / 2 * 8 & 0x000F000F << i % 2 * 4;
      a[i] = same_bits<uint32_t>(
          __hfma2(same_bits<PairOf<T>>(codes), twice<T>(slopes, i % 2), twice<T>(offsets, i % 2)));
    }
  }

 private:
  uint32_t scales_[kParts];
};

// A code's exponent and mantissa go to the bottom of T's exponent and the top of its mantissa. That
// makes it 2^14 or 2^126 times too small, subnormal codes included, and the scale makes up for it.
template <class Element, int kGroups>
class Fp4Codec : public TileCodes {
 public:
  using T = Element;

  __device__ void load(uint32_t tile, const Weight&, FourBitTile) {
    load_codes(tile);
    load_words<kGroups / 2>(scales_, tile + FourBitTile{false, kGroups}.scale_byte(first_row(), 0));
  }

  __device__ uint32_t digest() const { return digest_with(scales_, kGroups / 2); }

  __device__ void widen(int step, uint32_t (&a)[4]) const {
    const int group = step * kGroups / kTileSteps;
    const uint32_t bytes = scales_[group / 2];
    const uint32_t scales =
        kIsHalf<T> ? (group % 2 == 0 ? bytes << 7 : bytes >> 1) & 0x7F807F80
                   : masked_under(group % 2 == 0 ? bytes << 4 : bytes >> 4, 0x0FF00FF0, 0x70007000);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a[i] = same_bits<uint32_t>(
          __hmul2_rn(same_bits<PairOf<T>>(extract(words_[step], i)), twice<T>(scales, i % 2)));
    }
  }

 private:
  // Code i of each half of a word from spread_fp4().
  __device__ static uint32_t extract(uint32_t word, int i) {
    // One multiplication moves the last code's three pieces, whose copies overlap nowhere.
    const uint32_t moved = i < 3 ? word << 3 * i : (word >> 10 & 0x001B001B) * 0x4108;
    const uint32_t bits = moved & 0x81C081C0;
    return kIsHalf<T> ? bits * 9 & 0x8E008E00 : bits;
  }

  uint32_t scales_[kGroups / 2];
};

template <class T>
struct CodecKind {
  using Codec = T;
};

// Calls body with the CodecKind of a weight whose GEMM has inputs of type T.
template <class T, class Body>
void with_codec(const Weight& weight, const Body& body) {
  if (weight.format == WeightFormat::kFp4) {
    return weight.block_cols == 16 ? body(CodecKind<Fp4Codec<T, 8>>())
                                   : body(CodecKind<Fp4Codec<T, 4>>());
  }
  const bool has_one_group = weight.tile().groups == 1;
  if constexpr (kIsHalf<T>) {
    if (has_one_group && weight.group_dtype == weight.dtype)
      return body(CodecKind<Int4Codec<T, true>>());
  } else if (weight.is_symmetric && weight.group_dtype == weight.dtype) {
    return has_one_group ? body(CodecKind<SymmetricInt4Codec<1>>())
                         : body(CodecKind<SymmetricInt4Codec<4>>());
  }
  body(CodecKind<Int4Codec<T, false>>());
}

}  // namespace outrider
