#include "engine/draft/chain_head.h"

#include "core/for_each.h"

namespace outrider {

ChainHead::ChainHead(const DrafterParts& parts, const HeadSpec& spec)
    : HeadDrafter(parts, spec),
      features_(stack_.make_activations(parts.config.max_num_seqs, config_.decoder.hidden_size)),
      joined_(stack_.make_activations(spec.model.max_rows, 2 * config_.decoder.hidden_size)),
      shifted_(device_, spec.model.max_rows),
      newest_row_(device_, parts.config.max_num_seqs),
      feature_row_(device_, parts.config.max_num_seqs) {
  if (!is_mtp()) fused_ = stack_.make_activations(spec.model.max_rows, config_.decoder.hidden_size);
  observed_ = is_mtp() ? tapped_.view() : fused_.view();
}

Matrix ChainHead::join(const Batch& batch, const Matrix& features) {
  const int rows = batch.rows;
  const int hidden = config_.decoder.hidden_size;
  const Matrix joined = joined_.top(rows);
  stack_.embed(batch, embedding_);
  ops_.add_norm({.branch = stack_.branch(rows),
                 .weight = weights_.embedding_norm,
                 .epsilon = epsilon(),
                 .out = joined,
                 .out_column = config_.hidden_first ? hidden : 0});

  AddNormArgs feature{.branch = features,
                      .residual = is_mtp() ? Matrix{} : stack_.residual(rows),
                      .starts_stream = true,
                      .weight = weights_.hidden_norm,
                      .epsilon = epsilon(),
                      .out = joined,
                      .out_column = config_.hidden_first ? 0 : hidden};
  if (config_.residual_is_normed) {
    feature.branch = stack_.branch(rows);
    feature.weight = {};
    ops_.add_norm({.branch = features,
                   .weight = weights_.hidden_norm,
                   .epsilon = epsilon(),
                   .out = feature.branch});
  }
  ops_.add_norm(feature);
  if (!is_mtp()) return joined;
  ops_.linear({joined, weights_.fc, stack_.branch(rows)});
  return stack_.add_norm(weights_.layers.front().attention_norm, rows, true);
}

void ChainHead::run_layers(const Batch& batch, const Matrix& features, bool context_only) {
  for (int layer = 0; layer < stack_.size(); ++layer) {
    const Matrix in = layer == 0
                          ? join(batch, features)
                          : stack_.add_norm(weights_.layers[layer].attention_norm, batch.rows);
    if (context_only && layer + 1 == stack_.size()) return stack_.store_kv(layer, batch, in);
    stack_.project(layer, batch, in);
    stack_.complete(layer, batch);
  }
}

void ChainHead::observe(const Batch& batch, const TokenTable& table) {
  if (!is_mtp()) fuse_taps(observed_.top(batch.rows));
  for_each(
      device_, batch.rows,
      ShiftTargetRow{
          batch, {table, config_.blanks_first_embedding}, shifted_.data(), newest_row_.data()});
  Batch shifted = batch;
  shifted.token = shifted_.data();
  run_layers(shifted, observed_.top(batch.rows), true);
}

DraftLogits ChainHead::propose(const DraftStep& step) {
  const int rows = step.sequences;
  const Matrix features = features_.top(rows);
  const Matrix normed = config_.feeds_back_normed ? features : final_.top(rows);
  picker_.begin(step);
  for (int index = 0; index < step.depth; ++index) {
    for_each(device_, rows,
             PlaceChainRow{step,
                           index,
                           {step.table, config_.blanks_first_embedding},
                           newest_row_.data(),
                           batch_.writer(),
                           feature_row_.data()});
    if (index == 0) {
      ops_.add_norm({.branch = observed_, .out = features, .select = feature_row_.data()});
    } else if (!config_.feeds_back_normed) {
      stack_.peek({.out = features}, rows);
    }
    run_layers(batch_.uniform(rows, 1), features, false);
    stack_.peek({.weight = weights_.final_norm, .epsilon = epsilon(), .out = normed}, rows);
    ops_.linear({normed, lm_head_, picker_.head_output(step, index)});
    picker_.pick(step, index);
  }
  return picker_.picked_from(step);
}

}  // namespace outrider
