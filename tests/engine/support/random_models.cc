#include "tests/engine/support/random_models.h"

#include "tests/engine/support/rig.h"

namespace outrider {

RandomModels::RandomModels(int max_positions, const std::string& target_keys,
                           const std::string& mtp_config)
    : has_native_mtp_(target_keys.empty()) {
  const auto write = [&](const std::string& name, const std::string& keys) {
    folder_.write(name + "/config.json", concat("{", keys, R"(, "dtype": "bfloat16",
        "vocab_size": 301, "hidden_size": 64, "intermediate_size": 104, "num_attention_heads": 4,
        "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": )",
                                                max_positions, "}"));
  };
  write("target", R"("model_type": "mimo", "num_hidden_layers": 2, "num_nextn_predict_layers": 1)" +
                      (has_native_mtp_ ? "" : ", " + target_keys));
  write("mtp", R"("speculators_model_type": "mtp", "transformer_layer_config": {
                  "model_type": "qwen3", "num_hidden_layers": 2, "vocab_size": 301, "hidden_size": 64,
                  "intermediate_size": 104, "num_attention_heads": 4, "num_key_value_heads": 2,
                  "head_dim": 32})");
  if (!mtp_config.empty()) folder_.write("mtp/config.json", mtp_config);
  write("draft_model", R"("model_type": "llama", "num_hidden_layers": 1)");
  write("eagle3", R"("model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": 280,
                     "eagle_aux_hidden_state_layer_ids": [0, 1])");
  write("dflash", R"("model_type": "qwen3", "num_hidden_layers": 2, "block_size": 6,
                     "dflash_config": {"mask_token_id": 300, "target_layer_ids": [0]})");
  write("dflash2", R"("model_type": "qwen3", "num_hidden_layers": 2,
                      "architectures": ["DFlash2DraftModel"], "dflash_config": {"block_size": 6,
                      "mask_token_id": 300, "target_layer_ids": [0], "conv_kernel_size": 2,
                      "conv_group_size": 16, "selector_rank": 16, "selector_top_k": 64})");
  write("dspark", R"("model_type": "qwen3", "num_hidden_layers": 1, "block_size": 5,
                     "architectures": ["Qwen3DSparkModel"], "mask_token_id": 300,
                     "target_layer_ids": [-1, 0], "markov_rank": 16,
                     "enable_confidence_head": true, "confidence_head_with_markov": true)");
}

RandomModels RandomModels::hybrid(int delta_dim, int max_positions) {
  return RandomModels(max_positions,
                      concat(R"("model_type": "qwen3_5_text",
      "partial_rotary_factor": 0.5, "full_attention_interval": 2, "linear_num_key_heads": 2,
      "linear_num_value_heads": 4, "linear_key_head_dim": )",
                             delta_dim, R"(, "linear_value_head_dim": )", delta_dim));
}

RandomModels RandomModels::gemma(int max_positions) {
  const std::string layers = R"("model_type": "gemma4_text", "sliding_window": 8,
      "layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 64,
      "hidden_size_per_layer_input": 0, "vocab_size": 301, "eos_token_id": 2)";
  return RandomModels(max_positions, layers + R"(, "final_logit_softcapping": 0.25)",
                      concat(R"({"model_type": "gemma4_assistant",
      "backbone_hidden_size": 64, "text_config": {"hidden_size": 32, "intermediate_size": 48,
      "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32,)",
                             layers, "}}"));
}

EngineOptions RandomModels::plain() const {
  EngineOptions options = tiny_options(folder_.path() / "target");
  options.load_format = LoadFormat::kRandom;
  return options;
}

EngineOptions RandomModels::with(const std::string& method) const {
  EngineOptions options = plain();
  if (method == "none") return options;
  options.speculation = {.method = method == "ngram" ? DraftMethod::kNgram : DraftMethod::kMtp,
                         .max_drafts = 4};
  if (method != "ngram" && (method != "mtp" || !has_native_mtp_)) {
    options.speculation.model_folder = folder_.path() / method;
    options.speculation.detects_method = true;
  }
  return options;
}

}  // namespace outrider
