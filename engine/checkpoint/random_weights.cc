#include "engine/checkpoint/random_weights.h"

#include <algorithm>

#include "core/fp8.h"
#include "core/hash.h"

namespace outrider {
namespace {

constexpr int kPoolValues = 1 << 22;
constexpr size_t kPatchValues = kPoolValues / 2;
constexpr float kBound = 0.035F;  // uniform, with a standard deviation of 0.02

std::vector<std::byte> narrowed(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  from_float(values, bytes.data(), dtype);
  return bytes;
}

}  // namespace

const Buffer<std::byte>& RandomWeights::pool_for(const Weight& weight) {
  Buffer<std::byte>& pool = weight.is_fp8() ? fp8_pool_ : dense_pool_;
  if (pool.size() > 0) return pool;
  std::vector<float> values(kPoolValues);
  const float bound = weight.is_fp8() ? kFp8Max : kBound;
  for (size_t i = 0; i < values.size(); ++i) values[i] = bound * signed_unit(mix_bits(i));
  if (!weight.is_fp8()) return pool = {device_, narrowed(values, weight.dtype)};
  std::vector<std::byte> codes(values.size());
  for (size_t i = 0; i < values.size(); ++i) codes[i] = std::byte{narrow_to_fp8(values[i])};
  return pool = {device_, codes};
}

void RandomWeights::fill(const WeightSpec& spec, const Weight& weight) {
  if (weight.rows == 1) {
    const std::vector<std::byte> ones = narrowed(std::vector<float>(weight.cols, 1), weight.dtype);
    return device_.upload(weight.data, ones.data(), ones.size());
  }
  const Buffer<std::byte>& pool = pool_for(weight);
  const size_t value_bytes = pool.size() / kPoolValues;
  const uint64_t seed = std::hash<std::string>()(spec.slices.front().name);
  const TensorSlice& last = spec.slices.back();
  const size_t size =
      static_cast<size_t>(last.to_row + last.rows.size()) * weight.cols;  // padding stays zero
  for (size_t done = 0; done < size; done += kPatchValues) {
    device_.copy(static_cast<std::byte*>(weight.data) + done * value_bytes,
                 pool.data() + mix_bits(seed + done) % kPatchValues * value_bytes,
                 std::min(kPatchValues, size - done) * value_bytes);
  }
  if (!weight.is_fp8()) return;
  // They differ, so that a scale taken from the wrong place shows.
  std::vector<float> scales(weight.scale_bytes() / sizeof(float));
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = kBound / kFp8Max * (1 + signed_unit(mix_bits(~seed + i)) / 4);
  device_.upload(weight.scales, scales.data(), weight.scale_bytes());
}

}  // namespace outrider
