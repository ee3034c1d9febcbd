// Qwen3: Llama with an RMS norm of each query and key head.

#include "engine/model/families/family.h"

namespace outrider {

Family qwen3_family() {
  return {.model_type = "qwen3",
          .defaults = {.vocab_size = 151936,
                       .intermediate_size = 22016,
                       .max_positions = 32768,
                       .kv_heads = 32,
                       .head_dim = 128,
                       .sliding_window = 4096},
          .window_rule = WindowRule::kByLayer,
          .describe = [](const ConfigField& /*root*/, ModelConfig& config) {
            for (LayerSpec& layer : config.layers) layer.attention().qk_norm = true;
          }};
}

}  // namespace outrider
