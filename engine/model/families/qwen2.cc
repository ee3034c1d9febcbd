// Qwen2 and Qwen2.5: Llama with biases on queries, keys and values.

#include "engine/model/families/family.h"

namespace outrider {

Family qwen2_family() {
  return {.model_type = "qwen2",
          .defaults = {.vocab_size = 151936,
                       .intermediate_size = 22016,
                       .max_positions = 32768,
                       .kv_heads = 32,
                       .sliding_window = 4096},
          .window_rule = WindowRule::kByLayer,
          .describe = [](const ConfigField& /*root*/, ModelConfig& config) {
            for (LayerSpec& layer : config.layers) {  // whatever attention_bias says
              layer.attention().qkv_bias = true;
              layer.attention().output_bias = false;
            }
          }};
}

}  // namespace outrider
