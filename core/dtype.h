#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace outrider {

enum class DType : uint8_t { kFloat32, kBFloat16, kFloat16 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

// "float32", "bfloat16" or "float16".
std::string_view name_of(DType dtype);

// The distance from 1 to the next larger value.
constexpr float epsilon_of(DType dtype) {
  if (dtype == DType::kFloat32) return 0x1p-23F;
  return dtype == DType::kBFloat16 ? 0x1p-7F : 0x1p-10F;
}

// Host conversions. The untyped side need not be aligned. Narrowing rounds to nearest even.
void to_float(const void* source, DType dtype, std::span<float> values);
void from_float(std::span<const float> values, void* destination, DType dtype);

}  // namespace outrider
