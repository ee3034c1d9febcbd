// SmolLM3: Llama with no RoPE in some layers.

#include "engine/model/families/family.h"

namespace outrider {
namespace {

// Despite its name, no_rope_layers has a 1 for each layer that has RoPE.
void describe_smollm3(const ConfigField& root, ModelConfig& config) {
  const ConfigField list = root["no_rope_layers"];
  const std::vector<ConfigField> flags = list.items();
  list.check(!list.given() || flags.size() >= config.layers.size(),
             "expected an entry for each of the ", config.layers.size(), " layers");
  const int interval = root["no_rope_layer_interval"].integer(1, kMaxModelCount, 4);
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    config.layers[layer].attention().uses_rope =
        list.given() ? flags[layer].integer(0, 1) == 1 : (layer + 1) % interval != 0;
  }
}

}  // namespace

Family smollm3_family() {
  return {.model_type = "smollm3",
          .defaults = {.vocab_size = 128256,
                       .hidden_size = 2048,
                       .intermediate_size = 11008,
                       .layers = 36,
                       .max_positions = 32768,
                       .query_heads = 16,
                       .kv_heads = 4,
                       .eos_token_id = 128001,
                       .rope_theta = 2e6,
                       .tied_embeddings = true},
          .window_rule = WindowRule::kWithoutRope,
          .describe = describe_smollm3};
}

}  // namespace outrider
