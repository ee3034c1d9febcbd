#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace outrider {

// The values of a weight that share one scale.
struct ScaleBlock {
  int rows = 0;
  int cols = 0;
};

// kPackedInt4 is that of compressed-tensors. kGptq stores each zero point less one, and kGptqV2 as
// it is.
enum class FourBitFormat : uint8_t { kNvfp4, kMxfp4, kPackedInt4, kGptq, kGptqV2, kAwq };

inline constexpr int kNvfp4Group = 16;
inline constexpr int kMxfp4Group = 32;
inline constexpr int kMinInt4Group = 32;

struct FourBitScheme {
  FourBitFormat format = FourBitFormat::kNvfp4;
  int group_cols = 0;  // the inputs that share a scale; 0 for a whole row
  bool has_zero_points = false;

  bool is_integer() const { return format >= FourBitFormat::kPackedInt4; }
  bool operator==(const FourBitScheme&) const = default;
};

// What a checkpoint's config says of its quantisation. Which layers are quantised is told by their
// tensors alone, since each format has its own syntax for exceptions, and they are often wrong.
struct QuantizationConfig {
  bool is_fp8 = false;
  std::vector<ScaleBlock> blocks;  // of FP8; none if every scale covers whole rows
  std::vector<FourBitScheme> four_bit;
  // Where there are no tensors to tell, these say which random weights get four bits.
  bool only_experts = false;
  bool four_bit_lm_head = false;

  bool is_quantized() const { return is_fp8 || !four_bit.empty(); }
};

// From config.json's quantization_config or, as older ModelOpt exports have it, from
// hf_quant_config.json. A format that we lack is refused by file, key and name.
QuantizationConfig read_quantization_config(const std::filesystem::path& folder);

}  // namespace outrider
