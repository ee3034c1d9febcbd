#include "engine/checkpoint/random_weights.h"

#include <algorithm>
#include <numeric>

#include "core/fp8.h"
#include "core/hash.h"
#include "engine/checkpoint/formats/fp8.h"
#include "engine/checkpoint/formats/stored_four_bit.h"

namespace outrider {
namespace {

constexpr int kPoolValues = 1 << 22;
constexpr int kPoolTileRows = 128;
constexpr float kBound = 0.035F;  // uniform, with a standard deviation of 0.02
// Scales that give uniform codes the same deviation. Normalised FP4 block scales are about 2.
constexpr float kInt4Scale = 0.02F / 4.6F;
constexpr float kFp4RowScale = 0.02F / 2.9F / 2;

std::vector<std::byte> narrowed(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  from_float(values, bytes.data(), dtype);
  return bytes;
}

// Four-bit checkpoints mostly keep the LM head and an MTP layer in 16 bits, and those that have FP8
// too use that for attention.
bool is_usually_four_bit(const WeightSpec& spec, const QuantizationConfig& config) {
  const std::string& name = spec.slices.front().name;
  if (config.four_bit.empty() || name.starts_with("mtp.")) return false;
  if (name.starts_with("lm_head.")) return config.four_bit_lm_head;
  if (config.only_experts) return spec.experts > 0;
  return !config.is_fp8 || name.find("attn.") == std::string::npos;
}

void make_up_tile_row(const Weight& weight, uint64_t seed, std::byte* tiles) {
  const bool is_integer = weight.tile().is_integer;
  FourBitRows rows(is_integer, FourBitTile::kRows, weight.cols, weight.block_cols);
  for (int row = 0; row < rows.rows(); ++row) {
    for (int word = 0; word < weight.cols / kCodesPerWord; ++word) {
      rows.codes(row)[word] = static_cast<uint32_t>(mix_bits(seed++));
    }
    for (int group = 0; group < ceil_div(weight.cols, weight.block_cols); ++group) {
      const uint64_t bits = mix_bits(seed++);
      rows.scales(row)[group] =
          is_integer ? kInt4Scale * (1 + signed_unit(bits) / 4) : fp4_scale(8 + bits % 16);
      if (is_integer)
        rows.zeros(row)[group] = kSymmetricZero - (weight.is_symmetric ? 0 : bits % 2);
    }
  }
  rows.pack(weight, tiles);
}

}  // namespace

Weight in_usual_format(const Weight& dense, const WeightSpec& spec,
                       const QuantizationConfig& config) {
  if (is_usually_four_bit(spec, config)) {
    const FourBitScheme& scheme = config.four_bit.front();
    const bool in_bfloat16 =
        scheme.format == FourBitFormat::kPackedInt4 && dense.dtype == DType::kBFloat16;
    Weight form = dense;
    form.is_symmetric = scheme.format == FourBitFormat::kPackedInt4 && !scheme.has_zero_points;
    return in_four_bits(form, spec, scheme.is_integer(), scheme.group_cols,
                        in_bfloat16 ? DType::kBFloat16 : DType::kFloat16)
        .value_or(dense);
  }
  if (!config.is_fp8 || spec.slices.front().name.starts_with("lm_head.")) return dense;
  ScaleBlock block = config.blocks.empty() ? ScaleBlock{1, spec.cols} : config.blocks.front();
  for (const TensorSlice& slice : spec.slices) block.rows = std::gcd(block.rows, slice.to_row);
  return in_fp8(dense, block);
}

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

const Buffer<std::byte>& RandomWeights::tile_pool_for(const Weight& weight) {
  Buffer<std::byte>& pool = tile_pools_[{weight.cols, weight.block_cols}];
  if (pool.size() > 0) return pool;
  const size_t bytes_each = FourBitTile::kRows * weight.row_bytes();
  std::vector<std::byte> tiles(kPoolTileRows * bytes_each);
  for (int i = 0; i < kPoolTileRows; ++i) {
    make_up_tile_row(weight, mix_bits(i), &tiles[i * bytes_each]);
  }
  return pool = {device_, tiles};
}

// Copies half of the pool at a time, each from a random place.
void RandomWeights::patch(void* destination, size_t units, size_t unit_bytes,
                          const Buffer<std::byte>& pool, uint64_t seed) {
  const size_t patch_units = pool.size() / unit_bytes / 2;
  for (size_t done = 0; done < units; done += patch_units) {
    device_.copy(static_cast<std::byte*>(destination) + done * unit_bytes,
                 pool.data() + mix_bits(seed + done) % patch_units * unit_bytes,
                 std::min(patch_units, units - done) * unit_bytes);
  }
}

void RandomWeights::fill(const WeightSpec& spec, const Weight& weight) {
  const std::string& name = spec.slices.front().name;
  // Other biases of one would swamp the residual stream, and send all rows to the same experts.
  if (weight.rows == 1 && (!name.ends_with("bias") || name.ends_with("q_proj.bias"))) {
    const std::vector<std::byte> ones = narrowed(std::vector<float>(weight.cols, 1), weight.dtype);
    return device_.upload(weight.data, ones.data(), ones.size());
  }
  const uint64_t seed = std::hash<std::string>()(name);
  const TensorSlice& last = spec.slices.back();
  const size_t rows = last.to_row + last.rows.size();  // padding stays zero
  if (weight.is_four_bit()) {
    patch(weight.data, ceil_div<size_t>(rows, FourBitTile::kRows),
          FourBitTile::kRows * weight.row_bytes(), tile_pool_for(weight), seed);
  } else {
    patch(weight.data, rows * weight.cols, weight.row_bytes() / weight.cols, pool_for(weight),
          seed);
  }
  if (weight.scales == nullptr) return;
  const float scale = weight.is_fp8() ? kBound / kFp8Max : kFp4RowScale;
  // They differ, so that a scale taken from the wrong place shows.
  std::vector<float> scales(weight.scale_bytes() / sizeof(float));
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = scale * (1 + signed_unit(mix_bits(~seed + i)) / 4);
  device_.upload(weight.scales, scales.data(), weight.scale_bytes());
}

}  // namespace outrider
