#pragma once

#include <filesystem>
#include <vector>

namespace outrider {

// The values of a weight that share one scale.
struct ScaleBlock {
  int rows = 0;
  int cols = 0;
};

// What a checkpoint's config says of its quantisation. Which layers are quantised is told by their
// tensors alone, since each format has its own syntax for exceptions, and they are often wrong.
struct QuantizationConfig {
  bool is_fp8 = false;
  std::vector<ScaleBlock> blocks;  // none if every scale covers whole rows
};

// From config.json's quantization_config or, as older ModelOpt exports have it, from
// hf_quant_config.json. A format that we lack is refused by file, key and name.
QuantizationConfig read_quantization_config(const std::filesystem::path& folder);

}  // namespace outrider
