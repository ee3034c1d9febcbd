#include "engine/draft/assistant_head.h"

#include "core/for_each.h"
#include "engine/draft/cluster_logits.h"

namespace outrider {

AssistantHead::AssistantHead(const DrafterParts& parts, const HeadSpec& spec)
    : HeadDrafter(parts, spec),
      target_(parts.target),
      half_(stack_.make_activations(parts.config.max_num_seqs, embedding_.cols)),
      joined_(stack_.make_activations(parts.config.max_num_seqs, 2 * embedding_.cols)),
      newest_row_(device_, parts.config.max_num_seqs),
      feature_row_(device_, parts.config.max_num_seqs) {
  const int sequences = parts.config.max_num_seqs;
  const AssistantWeights& own = weights_.assistant;
  ops_.prepare_linear(own.post_projection, own.post_projection.dtype, sequences);
  if (!own.centroids.present()) return;
  ops_.prepare_linear(own.centroids, DType::kFloat32, sequences);
  cluster_scores_ =
      MatrixBuffer(device_, DType::kFloat32, ops_.padded_rows(sequences), own.centroids.rows);
  cluster_of_ = Buffer<int32_t>(device_, own.cluster_of);
  is_chosen_ = Buffer<uint8_t>(device_, cluster_scores_.view().size());
}

void AssistantHead::observe(const Batch& batch, const TokenTable& table) {
  for_each(device_, batch.rows, NoteNewestRow{batch, table, newest_row_.data()});
}

void AssistantHead::project_inputs(const Batch& batch, int index) {
  const Matrix half = half_.top(batch.rows);
  const Matrix joined = joined_.top(batch.rows);
  stream_.look_up(batch, embedding_, half);
  ops_.add_norm(
      {.branch = half, .out = joined, .branch_scale = embedding_scale_of(target_.spec())});
  if (index > 0) ops_.linear({final_.top(batch.rows), weights_.assistant.post_projection, half});
  ops_.add_norm({.branch = index > 0 ? half : tapped_.view(),
                 .out = joined,
                 .out_column = half.cols,
                 .select = index > 0 ? nullptr : feature_row_.data()});
  ops_.linear({joined, weights_.fc, stream_.branch(batch.rows)});
}

void AssistantHead::write_logits(const Matrix& states, const Matrix& out) {
  if (config_.clusters.count == 0) return ops_.linear({states, lm_head_, out});
  const Matrix scores = cluster_scores_.top(states.rows);
  ops_.linear({states, weights_.assistant.centroids, scores});
  cluster_logits(device_, {.scores = scores,
                           .top_k = config_.clusters.top_k,
                           .is_chosen = is_chosen_.data(),
                           .states = states,
                           .head = lm_head_.matrix().top(static_cast<int>(cluster_of_.size())),
                           .cluster_of = cluster_of_.data(),
                           .out = out});
}

DraftLogits AssistantHead::propose(const DraftStep& step) {
  const int rows = step.sequences;
  const Batch batch = batch_.uniform(rows, 1);
  picker_.begin(step);
  for (int index = 0; index < step.depth; ++index) {
    for_each(device_, rows,
             PlaceAssistantRow{step, index, newest_row_.data(), batch_.writer(),
                               feature_row_.data(), context_end_.data()});
    project_inputs(batch, index);
    stack_.forward({.batch = batch,
                    .wanted = batch,
                    .horizon = context_end_.data(),
                    .window_position = context_end_.data()});
    stream_.peek({.weight = weights_.final_norm, .epsilon = epsilon(), .out = final_.top(rows)},
                 rows);
    write_logits(final_.top(rows), picker_.head_output(step, index));
    picker_.pick(step, index);
  }
  return picker_.picked_from(step);
}

}  // namespace outrider
