#include "engine/checkpoint/formats/quantization_config.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "engine/checkpoint/config_field.h"
#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr int kMaxBlockSide = 1 << 20;
constexpr int kUsualInt4Group = 128;
constexpr FourBitScheme kNvfp4{FourBitFormat::kNvfp4, kNvfp4Group};
constexpr FourBitScheme kMxfp4{FourBitFormat::kMxfp4, kMxfp4Group};
constexpr const char* kModelOptFile = "hf_quant_config.json";

// An absent key stands for the first name only if it `may_be_absent`.
std::string one_of(const ConfigField& field, std::initializer_list<std::string_view> names,
                   bool may_be_absent = false) {
  std::string name = field.text(may_be_absent ? std::string(*names.begin()) : "");
  std::string list;
  for (const std::string_view known : names) list += concat(list.empty() ? "" : ", ", known);
  field.check(std::ranges::find(names, name) != names.end(),
              names.size() > 1 ? "the supported values are " : "the only supported value is ",
              list);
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

void add_scheme(const FourBitScheme& scheme, QuantizationConfig& config) {
  if (std::ranges::count(config.four_bit, scheme) == 0) config.four_bit.push_back(scheme);
}

void require_bits(const ConfigField& field, int bits) {
  field.check(field.number(bits) == bits, "this format is supported with ", bits, " bits only");
}

// -1 stands for a whole row.
int read_int4_group(const ConfigField& field, std::optional<int> fallback = {}) {
  const int cols = field.integer(-1, kMaxBlockSide, fallback);
  field.check(cols == -1 || (cols > 0 && cols % kMinInt4Group == 0),
              "expected -1 or a multiple of ", kMinInt4Group);
  return std::max(cols, 0);
}

void require_symmetric_floats(const ConfigField& weights, int bits) {
  one_of(weights["type"], {"float"});
  require_bits(weights["num_bits"], bits);
  weights["symmetric"].check(weights["symmetric"].flag(true), "floats cannot have zero points");
}

void read_compressed_fp8(const ConfigField& weights, QuantizationConfig& config) {
  require_symmetric_floats(weights, 8);
  const std::string strategy =
      one_of(weights["strategy"], {"tensor", "channel", "block", "group"}, true);
  if (strategy == "block") config.blocks.push_back(read_block(weights["block_structure"]));
  if (strategy == "group") config.blocks.push_back({1, read_block_cols(weights["group_size"])});
  config.is_fp8 = true;
}

// An FP4 format has only one size of group.
FourBitScheme with_its_group(const ConfigField& part, const FourBitScheme& scheme) {
  part["group_size"].check(part["group_size"].number(scheme.group_cols) == scheme.group_cols,
                           "this format has groups of ", scheme.group_cols);
  return scheme;
}

FourBitScheme read_compressed_int4(const ConfigField& weights) {
  one_of(weights["type"], {"int"}, true);
  require_bits(weights["num_bits"], 4);
  // Old files say true for "group". The other orders change nothing in what is stored.
  const ConfigField order = weights["actorder"];
  order.check(order.is_flag() ? !order.flag()
                              : order.text("weight") == "weight" || order.text() == "static",
              "groups in activation order are not supported");
  const bool has_groups = one_of(weights["strategy"], {"group", "channel"}, true) == "group";
  return {FourBitFormat::kPackedInt4, has_groups ? read_int4_group(weights["group_size"]) : 0,
          !weights["symmetric"].flag(true)};
}

QuantizationConfig read_compressed_tensors(const ConfigField& root) {
  const ConfigField sparsity = root["sparsity_config"]["format"];
  sparsity.check(sparsity.text("dense") == "dense", "sparse weights are not supported");
  const ConfigField transforms = root["transform_config"];
  transforms.check(!transforms.has_content(), "rotated weights are not supported");
  QuantizationConfig config;
  for (const std::string& name : root["config_groups"].keys()) {
    const ConfigField group = root["config_groups"][name];
    const std::string format = one_of((group["format"].given() ? group : root)["format"],
                                      {"float-quantized", "naive-quantized", "pack-quantized",
                                       "nvfp4-pack-quantized", "mxfp4-pack-quantized"});
    const ConfigField weights = group["weights"];
    if (format == "pack-quantized") {
      add_scheme(read_compressed_int4(weights), config);
    } else if (format.ends_with("pack-quantized")) {
      require_symmetric_floats(weights, 4);
      add_scheme(with_its_group(weights, format.starts_with("nv") ? kNvfp4 : kMxfp4), config);
    } else {
      read_compressed_fp8(weights, config);
    }
  }
  return config;
}

// With no quant_algo, only the KV cache was calibrated.
QuantizationConfig read_modelopt(const ConfigField& root) {
  QuantizationConfig config;
  const auto add = [&](const ConfigField& part) {
    const std::string algorithm = one_of(part["quant_algo"], {"FP8", "FP8_PER_CHANNEL_PER_TOKEN",
                                                              "FP8_PB_WO", "NVFP4", "W4A16_NVFP4"});
    if (algorithm.ends_with("NVFP4")) {
      add_scheme(with_its_group(part, kNvfp4), config);
      return;
    }
    config.is_fp8 = true;
    if (algorithm == "FP8_PB_WO") config.blocks = {{128, 128}};
  };
  if (root["quant_algo"].text() == "MIXED_PRECISION") {
    const ConfigField layers = root["quantized_layers"];
    for (const std::string& name : layers.keys()) add(layers[name]);
    config.four_bit_lm_head = layers["lm_head"]["quant_algo"].text().ends_with("NVFP4");
  } else if (root["quant_algo"].given()) {
    add(root);
  }
  return config;
}

QuantizationConfig read_gptq(const ConfigField& root) {
  root["is_marlin_format"].check(!root["is_marlin_format"].flag(),
                                 "weights that were repacked for Marlin are not supported");
  one_of(root["pack_dtype"], {"int32"}, true);
  const ConfigField zeros =
      root[root["checkpoint_format"].given() ? "checkpoint_format" : "format"];
  const FourBitFormat format = one_of(zeros, {"gptq", "gptq_v2"}, true) == "gptq"
                                   ? FourBitFormat::kGptq
                                   : FourBitFormat::kGptqV2;
  QuantizationConfig config{.four_bit_lm_head = root["lm_head"].flag()};
  const auto add = [&](const ConfigField& part) {
    const auto key = [&](const char* name) { return (part[name].given() ? part : root)[name]; };
    require_bits(key("bits"), 4);
    const int group_cols = read_int4_group(key("group_size"), kUsualInt4Group);
    // With one group in a row there is nothing to reorder.
    key("desc_act")
        .check(!key("desc_act").flag() || group_cols == 0,
               "groups in activation order are not supported");
    add_scheme({format, group_cols, true}, config);
  };
  add(root);
  // Its patterns give some modules other settings, or with "-:" leave them unquantised.
  for (const std::string& pattern : root["dynamic"].keys()) {
    if (!pattern.starts_with("-:")) add(root["dynamic"][pattern]);
  }
  return config;
}

QuantizationConfig read_awq(const ConfigField& root) {
  one_of(root[root["version"].given() ? "version" : "format"], {"gemm", "GEMM"}, true);
  require_bits(root[root["w_bit"].given() ? "w_bit" : "bits"], 4);
  const ConfigField group = root[root["q_group_size"].given() ? "q_group_size" : "group_size"];
  return {.four_bit = {{FourBitFormat::kAwq, read_int4_group(group, kUsualInt4Group), true}}};
}

}  // namespace

QuantizationConfig read_quantization_config(const std::filesystem::path& folder) {
  const ConfigField top = ConfigField::read(folder);
  const ConfigField root =
      (top["quantization_config"].given() ? top : top["text_config"])["quantization_config"];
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
  if (method == "gptq") return read_gptq(root);
  if (method == "awq") return read_awq(root);
  if (method == "mxfp4") return {.four_bit = {kMxfp4}, .only_experts = true};
  root["quant_method"].refuse(
      "the supported methods are fp8, compressed-tensors, modelopt, gptq, awq and mxfp4");
}

}  // namespace outrider
