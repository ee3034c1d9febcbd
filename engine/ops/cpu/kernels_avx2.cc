#include <immintrin.h>

#include "engine/ops/cpu/vector_kernels.h"

namespace outrider {
namespace {

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  using Words [[gnu::vector_size(32)]] = uint32_t;
  using Halves [[gnu::vector_size(16)]] = uint16_t;

  static constexpr const char* kName = "AVX2";
  static constexpr int kTileRows = 3;  // 12 sums, 3 inputs and a weight in 16 registers

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Words extend(Halves halves) { return Words(_mm256_cvtepu16_epi32(__m128i(halves))); }
  static Floats widen_float16(Halves halves) { return _mm256_cvtph_ps(__m128i(halves)); }
  static Halves narrow_to_float16(Floats values) {
    return Halves(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static Words look_up(const void* table, Words index) {
    const auto half = [&](int first) {
      return _mm256_permutevar8x32_ps(_mm256_loadu_ps(static_cast<const float*>(table) + first),
                                      __m256i(index));
    };
    return Words(_mm256_blendv_ps(half(0), half(8), __m256(index << 28)));
  }

  static __m128 sum_each(Floats a, Floats b, Floats c, Floats d) {
    const Floats twos = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(twos) + _mm256_extractf128_ps(twos, 1);
  }
};

constexpr VectorKernels<Avx2> kKernels{};

}  // namespace

const Kernels& avx2_kernels() { return kKernels; }

}  // namespace outrider
