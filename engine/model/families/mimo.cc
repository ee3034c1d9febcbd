// MiMo: Qwen2 with MTP layers.

#include "engine/model/families/family.h"

namespace outrider {

Family mimo_family() {
  Family family = qwen2_family();
  family.model_type = "mimo";
  family.mtp = {.all_layers = "model.mtp_layers.",
                .first_layer = "model.mtp_layers.0.",
                .fc = "model.mtp_layers.0.input_proj.weight",
                .hidden_norm = "model.mtp_layers.0.hidden_layernorm.weight",
                .embedding_norm = "model.mtp_layers.0.token_layernorm.weight",
                .final_norm = "model.mtp_layers.0.final_layernorm.weight",
                .hidden_first = true,
                .feeds_back_normed = true,
                .blanks_first_embedding = true};
  return family;
}

}  // namespace outrider
