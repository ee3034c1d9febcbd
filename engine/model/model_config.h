#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/portable.h"
#include "engine/model/rope_config.h"

namespace outrider {

// A decoder's shape, as its config.json gives it.
struct ModelConfig {
  std::string model_type;
  int vocab_size = 0;  // rows of the embedding, which may exceed the tokenizer's ids
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  std::string context_note;  // why that is not max_position_embeddings, if it is not
  float norm_epsilon = 0;
  RopeConfig rope;
  bool qkv_bias = false;
  bool qk_norm = false;
  bool tied_embeddings = false;
  std::optional<DType> dtype;
  std::vector<TokenId> eos_token_ids;
  int mtp_layers = 0;
  std::filesystem::path folder;  // where it was read
};

// Reads folder/config.json. What the forward pass cannot honour is refused by file and key.
ModelConfig read_model_config(const std::filesystem::path& folder);

// The part of that which describes the layers, from any object of a config, for drafters.
ModelConfig read_decoder_config(const ConfigField& root, const std::string& default_type);
void require_causal(const ConfigField& root);

}  // namespace outrider
