#include "core/dtype.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace outrider {
namespace {

float widen_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t narrow_to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

float widen_float16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = (magnitude << 13) + ((127 - 15) << 23);
  if (magnitude >= 0x7C00) wide |= 0x7F800000;
  if (magnitude < 0x0400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

uint16_t narrow_to_float16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7E00;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  // Floats just above one half are 2^-24 apart, as float16's subnormals are: the sum rounds.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF);
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return sign | ((bits + 0xFFF + ((bits >> 13) & 1)) >> 13);
}

template <float (*Widen)(uint16_t)>
void widen_all(const void* source, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(source) + 2 * i, 2);
    values[i] = Widen(bits);
  }
}

template <uint16_t (*Narrow)(float)>
void narrow_all(std::span<const float> values, void* destination) {
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t bits = Narrow(values[i]);
    std::memcpy(static_cast<std::byte*>(destination) + 2 * i, &bits, 2);
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  if (dtype == DType::kFloat32) return "float32";
  return dtype == DType::kBFloat16 ? "bfloat16" : "float16";
}

void to_float(const void* source, DType dtype, std::span<float> values) {
  if (values.empty()) return;
  switch (dtype) {
    case DType::kFloat32: std::memcpy(values.data(), source, values.size_bytes()); break;
    case DType::kBFloat16: widen_all<widen_bfloat16>(source, values); break;
    case DType::kFloat16: widen_all<widen_float16>(source, values); break;
  }
}

void from_float(std::span<const float> values, void* destination, DType dtype) {
  if (values.empty()) return;
  switch (dtype) {
    case DType::kFloat32: std::memcpy(destination, values.data(), values.size_bytes()); break;
    case DType::kBFloat16: narrow_all<narrow_to_bfloat16>(values, destination); break;
    case DType::kFloat16: narrow_all<narrow_to_float16>(values, destination); break;
  }
}

}  // namespace outrider
