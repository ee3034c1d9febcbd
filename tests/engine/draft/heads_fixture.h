#pragma once

#include <gmock/gmock.h>

#include <string>

#include "core/error.h"
#include "engine/draft/heads/head_config.h"
#include "tests/support/temp_folder.h"

namespace outrider {

// A small target's folder and a head's. Of two equal keys in a config the later wins, so each
// layout below takes further keys that add to it or change it.
class HeadsTest : public testing::Test {
 protected:
  static constexpr int kHidden = 16;
  static constexpr int kVocabulary = 100;

  static std::string layers(const std::string& keys = "") {
    return object(R"("model_type":"llama","vocab_size":100,"hidden_size":16,"head_dim":8,
        "intermediate_size":24,"num_attention_heads":4,"num_key_value_heads":2,
        "num_hidden_layers":1,"max_position_embeddings":64)",
                  keys);
  }
  static std::string object(const std::string& first, const std::string& more) {
    return concat("{", first, more.empty() ? "" : ",", more, "}");
  }
  static std::string flat(const std::string& own, const std::string& keys) {
    return layers(keys.empty() ? own : concat(own, ",", keys));
  }
  static std::string original(const std::string& keys = "") {
    return flat(R"("draft_vocab_size":40)", keys);
  }
  static std::string zlab(const std::string& keys = "") {
    return flat(R"("architectures":["DFlashDraftModel"],"block_size":16,"num_target_layers":12,
        "dflash_config":{"mask_token_id":99,"target_layer_ids":[1,9]})",
                keys);
  }
  static std::string deepspec(const char* kind, const std::string& keys = "") {
    return flat(concat(R"("model_type":"qwen3","architectures":["Qwen3)", kind, R"(Model"],
        "num_target_layers":12,"target_layer_ids":[1,9],"block_size":7,"mask_token_id":99)"),
                keys);
  }
  static std::string speculators(const char* type, const std::string& keys = "",
                                 const std::string& layer_keys = "") {
    return object(concat(R"("speculators_model_type":")", type, R"(","draft_vocab_size":100,
        "mask_token_id":99,"transformer_layer_config":)",
                         layers(layer_keys)),
                  keys);
  }

  static constexpr const char* kGemma = R"("model_type":"gemma4","global_head_dim":16,
      "hidden_size_per_layer_input":0,"sliding_window":8)";
  // For a target with kGemma.
  static std::string assistant(const std::string& keys = "", const std::string& layer_keys = "") {
    return object(R"("model_type":"gemma4_assistant","backbone_hidden_size":16,"text_config":)" +
                      flat(concat(kGemma, R"(,"num_hidden_layers":2)"), layer_keys),
                  keys);
  }

  HeadsTest() { set_target(""); }

  void set_target(const std::string& keys) {
    target_.write("config.json",
                  flat(R"("num_hidden_layers":12,"max_position_embeddings":512)", keys));
  }

  HeadConfig read(const std::string& config, LoadFormat format = LoadFormat::kRandom) {
    head_.write("config.json", config);
    return read_head_config({.method = DraftMethod::kDraftModel, .model_folder = head_.path()},
                            read_model_config(target_.path()), format);
  }

  HeadConfig read_native_mtp(LoadFormat format, bool after_final_norm = false) {
    return read_head_config({.method = DraftMethod::kMtp,
                             .model_folder = target_.path(),
                             .mtp_after_final_norm = after_final_norm},
                            read_model_config(target_.path()), format);
  }

  TempFolder target_;
  TempFolder head_;
};

}  // namespace outrider
