#pragma once

#include <array>
#include <string_view>

namespace outrider {

// How a family of models names and wires its multi-token-prediction layers.
struct MtpFamily {
  std::string_view model_type;
  std::string_view all_layers;   // the prefix of every MTP tensor
  std::string_view first_layer;  // the prefix of the first MTP layer's, and so of those below
  std::string_view fc;
  std::string_view hidden_norm;
  std::string_view embedding_norm;
  std::string_view final_norm;
  bool hidden_first = false;  // these three as in HeadConfig
  bool feeds_back_normed = false;
  bool blanks_first_embedding = false;
};

// The families that keep such layers in the model's own checkpoint.
inline constexpr std::array kMtpFamilies = {
    MtpFamily{.model_type = "mimo",
              .all_layers = "model.mtp_layers.",
              .first_layer = "model.mtp_layers.0.",
              .fc = "input_proj.weight",
              .hidden_norm = "hidden_layernorm.weight",
              .embedding_norm = "token_layernorm.weight",
              .final_norm = "final_layernorm.weight",
              .hidden_first = true,
              .feeds_back_normed = true,
              .blanks_first_embedding = true},
};

// Null for a model type that has none.
constexpr const MtpFamily* find_mtp_family(std::string_view model_type) {
  for (const MtpFamily& family : kMtpFamilies) {
    if (family.model_type == model_type) return &family;
  }
  return nullptr;
}

}  // namespace outrider
