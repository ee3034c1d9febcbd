#include "core/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace outrider {
namespace {

struct Format {
  DType dtype;
  int mantissa_bits;
  int bias;
};

// The value of a non-negative bit pattern, from IEEE 754's definition.
float value_of(const Format& format, int bits) {
  const int exponent = bits >> format.mantissa_bits;
  const int mantissa = bits & ((1 << format.mantissa_bits) - 1);
  const int significand = mantissa + (exponent > 0 ? 1 << format.mantissa_bits : 0);
  return std::ldexp(static_cast<float>(significand),
                    std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

int narrowed(float value, DType dtype) {
  uint16_t bits = 0;
  from_float({&value, 1}, &bits, dtype);
  return bits;
}

float widened(int bits, DType dtype) {
  const auto stored = static_cast<uint16_t>(bits);
  float value = 0;
  to_float(&stored, dtype, {&value, 1});
  return value;
}

TEST(DType, EveryValueAndEveryMidpointConvertsExactly) {
  for (const Format& format : {Format{DType::kFloat16, 10, 15}, Format{DType::kBFloat16, 7, 127}}) {
    const int infinity = (2 * format.bias + 1) << format.mantissa_bits;
    for (int bits = 0; bits < infinity; ++bits) {
      const float value = value_of(format, bits);
      ASSERT_EQ(widened(bits, format.dtype), value);
      ASSERT_EQ(widened(bits | 0x8000, format.dtype), -value);
      ASSERT_EQ(narrowed(-value, format.dtype), bits | 0x8000);
      const int even = bits & ~1;
      const float middle = value + (value_of(format, even + 1) - value_of(format, even)) / 2;
      ASSERT_EQ(narrowed(std::nextafter(middle, 0.0F), format.dtype), bits);
      ASSERT_EQ(narrowed(middle, format.dtype), bits + bits % 2);
      ASSERT_EQ(narrowed(std::nextafter(middle, INFINITY), format.dtype), bits + 1);
    }
    EXPECT_EQ(widened(infinity, format.dtype), INFINITY);
    EXPECT_TRUE(std::isnan(widened(narrowed(NAN, format.dtype), format.dtype)));
  }
}

}  // namespace
}  // namespace outrider
