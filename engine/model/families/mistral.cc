// Mistral: Llama with a sliding window.

#include "engine/model/families/family.h"

namespace outrider {

Family mistral_family() {
  return {.model_type = "mistral",
          .defaults = {.vocab_size = 32000,
                       .intermediate_size = 14336,
                       .max_positions = 131072,
                       .kv_heads = 8,
                       .eos_token_id = 2,
                       .sliding_window = 4096}};
}

}  // namespace outrider
