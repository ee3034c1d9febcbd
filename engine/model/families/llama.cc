// Llama 2 and 3, and the models that borrow their type, such as SmolLM2.

#include "engine/model/families/family.h"

namespace outrider {

Family llama_family() {
  return {.model_type = "llama",
          .defaults = {.vocab_size = 32000,
                       .intermediate_size = 11008,
                       .max_positions = 2048,
                       .eos_token_id = 2}};
}

}  // namespace outrider
