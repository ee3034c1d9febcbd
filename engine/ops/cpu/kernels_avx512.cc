// GCC 12 takes the deliberately undefined operands inside its own intrinsics for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "engine/ops/cpu/vector_kernels.h"

namespace outrider {
namespace {

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Words [[gnu::vector_size(64)]] = uint32_t;
  using Halves [[gnu::vector_size(32)]] = uint16_t;

  static constexpr const char* kName = "AVX-512";
  static constexpr int kTileRows = 6;  // 24 sums, 6 inputs and a weight in 32 registers

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Words extend(Halves halves) { return Words(_mm512_cvtepu16_epi32(__m256i(halves))); }
  static Floats widen_float16(Halves halves) { return _mm512_cvtph_ps(__m256i(halves)); }
  static Halves narrow_to_float16(Floats values) {
    return Halves(_mm512_maskz_cvtps_ph(0xFFFF, values, _MM_FROUND_TO_NEAREST_INT));
  }

  static Words look_up(const void* table, Words index) {
    return Words(_mm512_permutexvar_epi32(__m512i(index), _mm512_loadu_si512(table)));
  }

  static __m128 sum_each(Floats a, Floats b, Floats c, Floats d) {
    const Floats ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const Floats cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const Floats fours = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    const Floats twos = fours + _mm512_shuffle_f32x4(fours, fours, 0x4E);
    return _mm512_castps512_ps128(twos) + _mm512_extractf32x4_ps(twos, 1);
  }
};

constexpr VectorKernels<Avx512> kKernels{};

}  // namespace

const Kernels& avx512_kernels() { return kKernels; }

}  // namespace outrider
