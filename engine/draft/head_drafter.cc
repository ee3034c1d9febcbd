#include "engine/draft/head_drafter.h"

namespace outrider {

HeadDrafter::HeadDrafter(const DrafterParts& parts, const HeadSpec& spec)
    : device_(parts.backend.device),
      ops_(parts.backend.ops),
      config_(spec.head),
      weights_(load_head_weights(spec.model.origin, config_,
                                 spec.model.shard(parts.backend.communicator), &device_)),
      embedding_(weights_.embedding.present() ? weights_.embedding
                                              : parts.target.weights().embedding),
      lm_head_(weights_.head.present() ? weights_.head : parts.target.weights().head),
      stack_(parts.backend, spec.model, weights_.layers, parts.target.stack().scratch()),
      tapped_(stack_.make_activations(
          parts.target.spec().max_rows,
          static_cast<int>(config_.taps.size()) * parts.target.spec().config.hidden_size)),
      final_(stack_.make_activations(spec.model.max_logit_rows, config_.decoder.hidden_size)),
      batch_(device_, spec.model.max_rows),
      context_end_(device_, spec.model.max_rows),
      picker_(parts, {.all_at_once = config_.block_rows > 0,
                      .head_ids = weights_.head_ids ? &*weights_.head_ids : nullptr,
                      .head_width = lm_head_.rows,
                      .has_sparse_rows = config_.selector.top_k > 0}) {
  if (weights_.borrows_head_in_fp8 && lm_head_.format == WeightFormat::kDense)
    round_lm_head_to_fp8();
  ops_.prepare_linear(weights_.fc, weights_.fc.dtype, parts.target.spec().max_rows);
  ops_.prepare_linear(lm_head_, DType::kFloat32, spec.model.max_logit_rows);

  const ModelConfig& target = parts.target.spec().config;
  for (size_t i = 0; i < config_.taps.size(); ++i) {
    Tap& tap = taps_.emplace_back(Tap{.layers = config_.taps[i],
                                      .epsilon = epsilon(),
                                      .out = tapped_.view(),
                                      .out_column = static_cast<int>(i) * target.hidden_size});
    if (!weights_.tap_norms.empty()) tap.norm = weights_.tap_norms[i];
    if (config_.taps_after_final_norm) {
      tap.norm = parts.target.weights().final_norm;
      tap.epsilon = target.norm_epsilon;
    }
  }
}

// The LM head is read once for each pass, and is often larger than all of a draft head's layers.
void HeadDrafter::round_lm_head_to_fp8() {
  const Matrix dense = lm_head_.matrix();
  const auto allocate = [&](size_t bytes) {
    return weights_.memory.emplace_back(device_.allocate(bytes)).get();
  };
  lm_head_.format = WeightFormat::kFp8;
  lm_head_.block_cols = lm_head_.cols;
  lm_head_.data = allocate(lm_head_.rows * lm_head_.row_bytes());
  lm_head_.scales = static_cast<float*>(allocate(lm_head_.scale_bytes()));
  quantize_weight(device_, dense, lm_head_);
  device_.synchronize();
}

void HeadDrafter::fuse_taps(const Matrix& out) {
  const Matrix tapped = tapped_.top(out.rows);
  if (weights_.joined_taps_norm.present()) {
    ops_.norm(tapped, weights_.joined_taps_norm, epsilon(), tapped);
  }
  ops_.linear({tapped, weights_.fc, out});
}

}  // namespace outrider
