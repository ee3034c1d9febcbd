#pragma once

#include <string>

#include "engine/options.h"
#include "tests/support/temp_folder.h"

namespace outrider {

// A target and a drafter of every method, on random weights. They give nearly flat logits, so
// drafts are often accepted under the coupled rule.
class RandomModels {
 public:
  static constexpr const char* kMethods[] = {"draft_model", "mtp",    "eagle3",
                                             "dflash",      "dspark", "ngram"};

  // `target_keys` go into the target's config.json, where they win. Its MTP layer is MiMo's unless
  // they change its type, and then a checkpoint of its own, which
  // `mtp_config` may describe.
  explicit RandomModels(int max_positions = 176, const std::string& target_keys = "",
                        const std::string& mtp_config = "");

  // With a layer of Gated DeltaNet, whose heads have this width, before one of attention.
  static RandomModels hybrid(int delta_dim, int max_positions = 176);

  // Keys for `target_keys`. gpt-oss has MXFP4 experts and a window of 8, and the other is in INT4,
  // LM head and all.
  static constexpr const char* kGptOss = R"("model_type": "gpt_oss", "num_local_experts": 6,
      "sliding_window": 8, "rope_scaling": {}, "quantization_config": {"quant_method": "mxfp4"})";
  static constexpr const char* kInt4 =
      R"("quantization_config": {"quant_method": "gptq", "group_size": 32, "lm_head": true})";

  // With a window of 8, and an assistant for "mtp".
  static RandomModels gemma(int max_positions = 176);

  EngineOptions plain() const;
  // One of kMethods, "dflash2" or "none".
  EngineOptions with(const std::string& method) const;

 private:
  TempFolder folder_;
  bool has_native_mtp_;
};

}  // namespace outrider
