#include "engine/draft/block_head.h"

#include "core/for_each.h"

namespace outrider {

BlockHead::BlockHead(const DrafterParts& parts, const HeadSpec& spec)
    : HeadDrafter(parts, spec),
      max_positions_(spec.model.max_positions),
      inputs_(stack_.make_activations(1 + parts.config.max_num_seqs, config_.decoder.hidden_size)),
      block_end_(device_, spec.model.max_rows),
      input_row_(device_, spec.model.max_rows),
      draft_row_(device_, spec.model.max_logit_rows) {
  device_.copy(inputs_.view().data, weights_.mask_embedding.data, inputs_.view().row_bytes());
  const auto output_of = [&](const Matrix& weight, int rows) {
    if (!weight.present()) return MatrixBuffer();
    ops_.prepare_linear(weight, DType::kFloat32, rows);
    return MatrixBuffer(device_, DType::kFloat32, ops_.padded_rows(rows), weight.rows);
  };
  const int sequences = parts.config.max_num_seqs;
  previous_ = stack_.make_activations(sequences, weights_.markov_in.cols);
  correction_ = output_of(weights_.markov_out, sequences);
  hidden_confidence_ = output_of(weights_.confidence_hidden, spec.model.max_logit_rows);
  markov_confidence_ = output_of(weights_.confidence_markov, sequences);
  if (config_.selector.top_k > 0) selector_.emplace(parts, config_.selector, weights_.selector);
}

void BlockHead::observe(const Batch& batch, const TokenTable& /*table*/) {
  const Matrix context = stream_.branch(batch.rows);
  fuse_taps(context);
  ops_.norm(context, weights_.hidden_norm, epsilon(), context);
  stack_.store_context(batch, {context});
}

void BlockHead::run_block(const DraftStep& step) {
  const Batch block = batch_.uniform(step.sequences, config_.block_rows);
  for_each(device_, block.rows,
           PlaceBlockRow{step, config_.block_rows, config_.first_draft_row, max_positions_,
                         batch_.writer(), block_end_.data(), context_end_.data(), input_row_.data(),
                         draft_row_.data()});
  stream_.embed(picker_.rows(step), embedding_);
  ops_.copy_rows(stream_.branch(step.sequences), inputs_.view().slice(1, step.sequences));
  ops_.gather_rows(inputs_.view(), input_row_.data(), stream_.branch(block.rows));
  stack_.forward({.batch = block,
                  .wanted = block,
                  .horizon = block_end_.data(),
                  .window_position = drafts_window_position()});
  stream_.peek({.weight = weights_.final_norm,
                .epsilon = epsilon(),
                .out = final_.top(step.depth * step.sequences),
                .select = draft_row_.data()},
               block.rows);
}

DraftLogits BlockHead::propose(const DraftStep& step) {
  picker_.begin(step);
  run_block(step);
  const Matrix states = final_.top(step.depth * step.sequences);
  ops_.linear({states, lm_head_, picker_.head_output(step, 0, step.depth)});
  if (weights_.confidence_hidden.present()) {
    ops_.linear({states, weights_.confidence_hidden, hidden_confidence_.top(states.rows)});
  }
  const bool is_plain = !weights_.markov_in.present() && !weights_.confidence_hidden.present();
  if (selector_) {
    selector_->pick_all(step, states, picker_);
  } else if (is_plain && picker_.can_pick_all(step)) {
    picker_.pick_all(step);
  } else {
    for (int index = 0; index < step.depth; ++index) pick_with_markov_and_confidence(step, index);
  }
  return picker_.picked_from(step);
}

void BlockHead::pick_with_markov_and_confidence(const DraftStep& step, int index) {
  const int rows = step.sequences;
  Matrix correction;
  Confidence confidence{.bias = weights_.confidence_bias};
  if (weights_.markov_in.present()) {
    correction = correction_.top(rows);
    ops_.embed({picker_.rows(step),
                weights_.markov_in,
                {0, weights_.markov_in.rows},
                previous_.top(rows)});
    ops_.linear({previous_.top(rows), weights_.markov_out, correction});
  }
  if (weights_.confidence_hidden.present()) {
    confidence.parts[0] = static_cast<const float*>(hidden_confidence_.view().row(index * rows));
  }
  if (weights_.confidence_markov.present()) {
    ops_.linear({previous_.top(rows), weights_.confidence_markov, markov_confidence_.top(rows)});
    confidence.parts[1] = static_cast<const float*>(markov_confidence_.view().data);
  }
  picker_.pick(step, index, correction, confidence);
}

}  // namespace outrider
