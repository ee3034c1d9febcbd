#include "engine/checkpoint/formats/quantization_config.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "engine/checkpoint/config_field.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr int kMaxBlockSide = 1 << 20;
constexpr const char* kModelOptFile = "hf_quant_config.json";

// An absent key stands for the first name only if it `may_be_absent`.
std::string one_of(const ConfigField& field, std::initializer_list<std::string_view> names,
                   bool may_be_absent = false) {
  std::string name = field.text(may_be_absent ? std::string(*names.begin()) : "");
  std::string list;
  for (const std::string_view known : names) list += concat(list.empty() ? "" : ", ", known);
  field.check(std::ranges::find(names, name) != names.end(),
              "only FP8 is supported, for which this is ", names.size() > 1 ? "one of " : "", list);
  return name;
}

int read_block_cols(const ConfigField& field) {
  const int cols = field.integer(1, kMaxBlockSide);
  field.check(cols % kColumnUnit == 0, "expected a multiple of ", kColumnUnit);
  return cols;
}

ScaleBlock read_block(const ConfigField& field) {
  const std::vector<ConfigField> sides = field.items();
  field.check(sides.size() == 2, "expected two sizes, such as [128, 128]");
  return {sides[0].integer(1, kMaxBlockSide), read_block_cols(sides[1])};
}

QuantizationConfig read_fp8(const ConfigField& root) {
  one_of(root["fmt"], {"e4m3", "float8_e4m3fn"}, true);
  one_of(root["expert_dtype"], {"fp8"}, true);
  QuantizationConfig config{.is_fp8 = true};
  if (root["weight_block_size"].given()) config.blocks = {read_block(root["weight_block_size"])};
  return config;
}

QuantizationConfig read_compressed_tensors(const ConfigField& root) {
  const ConfigField sparsity = root["sparsity_config"]["format"];
  sparsity.check(sparsity.text("dense") == "dense", "sparse weights are not supported");
  const ConfigField transforms = root["transform_config"];
  transforms.check(!transforms.has_content(), "rotated weights are not supported");
  QuantizationConfig config;
  for (const std::string& name : root["config_groups"].keys()) {
    const ConfigField group = root["config_groups"][name];
    one_of((group["format"].given() ? group : root)["format"],
           {"float-quantized", "naive-quantized"});
    const ConfigField weights = group["weights"];
    one_of(weights["type"], {"float"});
    weights["num_bits"].check(weights["num_bits"].number(8) == 8, "only FP8 is supported");
    weights["symmetric"].check(weights["symmetric"].flag(true), "zero points are not supported");
    const std::string strategy =
        one_of(weights["strategy"], {"tensor", "channel", "block", "group"}, true);
    if (strategy == "block") config.blocks.push_back(read_block(weights["block_structure"]));
    if (strategy == "group") config.blocks.push_back({1, read_block_cols(weights["group_size"])});
    config.is_fp8 = true;
  }
  return config;
}

// With no quant_algo, only the KV cache was calibrated.
QuantizationConfig read_modelopt(const ConfigField& root) {
  std::vector<ConfigField> algorithms = root["quant_algo"].items();
  if (root["quant_algo"].text() == "MIXED_PRECISION") {
    algorithms.clear();
    const ConfigField layers = root["quantized_layers"];
    for (const std::string& name : layers.keys()) algorithms.push_back(layers[name]["quant_algo"]);
  }
  QuantizationConfig config{.is_fp8 = !algorithms.empty()};
  for (const ConfigField& algorithm : algorithms) {
    if (one_of(algorithm, {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"}) == "FP8_PB_WO") {
      config.blocks = {{128, 128}};
    }
  }
  return config;
}

}  // namespace

QuantizationConfig read_quantization_config(const std::filesystem::path& folder) {
  const ConfigField root = ConfigField::read(folder)["quantization_config"];
  if (!root.given()) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / kModelOptFile, ignored)) return {};
    return read_modelopt(ConfigField::read(folder, kModelOptFile)["quantization"]);
  }
  const std::string method =
      root["quant_method"].text(root["quant_algo"].given() ? "modelopt" : "");
  if (method == "fp8") return read_fp8(root);
  if (method == "compressed-tensors") return read_compressed_tensors(root);
  if (method == "modelopt") return read_modelopt(root);
  root["quant_method"].refuse("the supported methods are fp8, compressed-tensors and modelopt");
}

}  // namespace outrider
