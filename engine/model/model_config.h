#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/portable.h"

namespace outrider {

struct RopeConfig {
  enum class Type : uint8_t { kDefault, kLlama3 };

  Type type = Type::kDefault;
  double theta = 10000;
  // For kLlama3.
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  int original_max_positions = 0;
};

// A decoder's shape, as its config.json gives it.
struct ModelConfig {
  std::string model_type;  // "llama", "qwen2" or "qwen3"
  int vocab_size = 0;      // rows of the embedding, which may exceed the tokenizer's ids
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  RopeConfig rope;
  bool qkv_bias = false;
  bool qk_norm = false;
  bool tied_embeddings = false;
  std::optional<DType> dtype;
  std::vector<TokenId> eos_token_ids;
};

// Reads folder/config.json. What the forward pass cannot honour is refused by file and key.
ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace outrider
