#pragma once

#include <cstdint>
#include <cstring>
#include <numbers>

#include "core/dtype.h"

namespace outrider {

// Arithmetic on one vector of floats, in the compilers' vector extension. `Isa` supplies what
// that lacks: the types Floats, Words and Halves (float, uint32_t and uint16_t lanes), and fma,
// sum_each, look_up (in 16 words, by the low four bits of each lane), extend, widen_float16 and
// narrow_to_float16.
template <class Isa>
struct VectorMath {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Halves = typename Isa::Halves;

  static constexpr int kLanes = sizeof(Floats) / sizeof(float);

  static Floats splat(float value) { return value - Floats{}; }

  // Reads elements [index, index + count) of an array. The other lanes are zero.
  template <DType Type = DType::kFloat32>
  static Floats load(const void* array, int64_t index, int count = kLanes) {
    if constexpr (Type == DType::kFloat32) {
      return read<Floats>(static_cast<const float*>(array) + index, count);
    } else {
      const auto halves = read<Halves>(static_cast<const uint16_t*>(array) + index, count);
      if constexpr (Type == DType::kFloat16) return Isa::widen_float16(halves);
      return __builtin_bit_cast(Floats, Isa::extend(halves) << 16);
    }
  }

  // E4M3's bits, moved into a float16, make a value 256 times smaller, subnormals included.
  static Floats load_fp8(const uint8_t* codes, int count) {
    typedef uint8_t Bytes __attribute__((vector_size(kLanes)));
    const Halves wide = __builtin_convertvector(read<Bytes>(codes, count), Halves);
    const Halves magnitude = wide & 0x7F;
    const Halves nan_bit = ((magnitude + 1) & 0x80) << 7;
    return Isa::widen_float16((wide & 0x80) << 8 | nan_bit | magnitude << 7) * 256.0F;
  }

  template <DType Type = DType::kFloat32>
  static void store(Floats values, void* array, int64_t index, int count = kLanes) {
    if constexpr (Type == DType::kFloat32) {
      std::memcpy(static_cast<float*>(array) + index, &values, count * sizeof(float));
    } else {
      const Halves halves =
          Type == DType::kFloat16 ? Isa::narrow_to_float16(values) : narrow_to_bfloat16(values);
      std::memcpy(static_cast<uint16_t*>(array) + index, &halves, count * sizeof(uint16_t));
    }
  }

  // Calls body(index, count) for each vector of an array. Only the last may be short.
  template <class Body>
  static void for_each_vector(int size, const Body& body) {
    int index = 0;
    for (; index + kLanes <= size; index += kLanes) body(index, kLanes);
    if (index < size) body(index, size - index);
  }

  // e^x for x <= 0, to about one unit in the last place. NaN stays NaN.
  static Floats exp(Floats x) {
    // x = n ln 2 + r. Adding kRounder leaves n in the low bits. ln 2 is split for an exact product.
    constexpr float kRounder = 0x1.8p23F;
    const Floats shifted = x * std::numbers::log2e_v<float> + kRounder;
    const Floats n = shifted - kRounder;
    const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    Floats series = splat(1.0F / 5040);
    constexpr float kTerms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
#pragma GCC unroll 8
    for (const float term : kTerms) series = Isa::fma(series, r, splat(term));
    const Words two_to_n = (__builtin_bit_cast(Words, shifted) + 127) << 23;
    return x < -87.0F ? Floats{} : series * __builtin_bit_cast(Floats, two_to_n);
  }

  // x * sigmoid(logit)
  static Floats weighted(Floats x, Floats logit) {
    const Floats decay = exp(logit < 0.0F ? logit : -logit);
    return (logit < 0.0F ? x * decay : x) / (1.0F + decay);
  }

 private:
  template <class Vector, class Element>
  static Vector read(const Element* elements, int count) {
    Vector vector{};
    std::memcpy(&vector, elements, count * sizeof(Element));
    return vector;
  }

  static Halves narrow_to_bfloat16(Floats values) {
    const auto bits = __builtin_bit_cast(Words, values);
    const Words rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    const auto is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return __builtin_convertvector(is_nan ? (bits >> 16) | 0x40 : rounded, Halves);
  }
};

}  // namespace outrider
