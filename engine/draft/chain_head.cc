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

Matrix ChainHead::norm_embeddings(const Batch& batch) {
  const Matrix joined = joined_.top(batch.rows);
  stream_.embed(batch, embedding_);
  ops_.norm(stream_.branch(batch.rows), weights_.embedding_norm, epsilon(), joined,
            config_.decoder.hidden_size - feature_column());
  return joined;
}

// MTP's residual stream starts from a projection of the joined rows.
void ChainHead::enter_mtp(const Batch& batch, const Matrix& features) {
  const Matrix joined = norm_embeddings(batch);
  ops_.norm(features, weights_.hidden_norm, epsilon(), joined, feature_column());
  ops_.linear({joined, weights_.fc, stream_.branch(batch.rows)});
}

// EAGLE-3's residual stream starts from the features, and attention reads the joined rows as they
// are.
Matrix ChainHead::enter_eagle3(const Batch& batch, const Matrix& features) {
  const Matrix joined = norm_embeddings(batch);
  AddNormArgs start{.branch = features,
                    .residual = stream_.residual(batch.rows),
                    .starts_stream = true,
                    .weight = weights_.hidden_norm,
                    .epsilon = epsilon(),
                    .out = joined,
                    .out_column = feature_column()};
  if (config_.residual_is_normed) {
    start.branch = stream_.branch(batch.rows);
    start.weight = {};
    ops_.norm(features, weights_.hidden_norm, epsilon(), start.branch);
  }
  ops_.add_norm(start);
  return joined;
}

void ChainHead::run_layers(const Batch& batch, const Matrix& features, bool context_only) {
  Pass pass{.batch = batch, .wanted = batch, .context_only = context_only};
  if (!context_only) pass.window_position = drafts_window_position();
  if (is_mtp()) {
    enter_mtp(batch, features);
  } else {
    pass.first_input = enter_eagle3(batch, features);
  }
  stack_.forward(pass);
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
                           feature_row_.data(),
                           context_end_.data()});
    if (index == 0) {
      ops_.gather_rows(observed_, feature_row_.data(), features);
    } else if (!config_.feeds_back_normed) {
      stream_.peek({.out = features}, rows);
    }
    run_layers(batch_.uniform(rows, 1), features, false);
    stream_.peek({.weight = weights_.final_norm, .epsilon = epsilon(), .out = normed}, rows);
    ops_.linear({normed, lm_head_, picker_.head_output(step, index)});
    picker_.pick(step, index);
  }
  return picker_.picked_from(step);
}

}  // namespace outrider
