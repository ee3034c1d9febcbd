#include "engine/ops/cpu/vector_kernels.h"

namespace outrider {
namespace {

// Four lanes, which compilers map to SSE2 or NEON.
struct Portable {
  using Floats [[gnu::vector_size(16)]] = float;
  using Words [[gnu::vector_size(16)]] = uint32_t;
  using Halves [[gnu::vector_size(8)]] = uint16_t;

  static constexpr const char* kName = "portable";
  static constexpr int kTileRows = 3;

  static Floats fma(Floats a, Floats b, Floats c) {
#ifdef __ARM_FEATURE_FMA
    for (int lane = 0; lane < 4; ++lane) c[lane] = std::fma(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
  }

  static Words extend(Halves halves) { return __builtin_convertvector(halves, Words); }

  static Floats widen_float16(Halves halves) {
    const Words bits = extend(halves);
    const Words magnitude = bits & 0x7FFF;
    const Words normal = (magnitude << 13) + ((127 - 15) << 23);
    // A subnormal is read as if it had the least exponent and a leading one, which is then removed.
    const auto subnormal = Words(Floats(normal + (1 << 23)) - 0x1p-14F);
    const Words finite = magnitude < 0x0400 ? subnormal : normal;
    return Floats((magnitude >= 0x7C00 ? normal | 0x7F800000 : finite) | (bits & 0x8000) << 16);
  }

  static Halves narrow_to_float16(Floats values) {
    const float lanes[] = {values[0], values[1], values[2], values[3]};
    Halves halves;
    from_float(lanes, &halves, DType::kFloat16);
    return halves;
  }

  static Words look_up(const void* table, Words index) {
    uint32_t words[16];
    std::memcpy(words, table, sizeof words);
    index &= 15;
    return Words{words[index[0]], words[index[1]], words[index[2]], words[index[3]]};
  }

  static Floats sum_each(Floats a, Floats b, Floats c, Floats d) {
    const auto sum = [](Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); };
    return Floats{sum(a), sum(b), sum(c), sum(d)};
  }
};

constexpr VectorKernels<Portable> kKernels{};

}  // namespace

const Kernels& portable_kernels() { return kKernels; }

}  // namespace outrider
