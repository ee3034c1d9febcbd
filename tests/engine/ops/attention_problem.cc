#include "tests/engine/ops/attention_problem.h"

#include <algorithm>

namespace outrider {

AttentionProblem::AttentionProblem(Rig& rig, const Heads& heads, const std::vector<int>& lengths,
                                   int max_rows)
    : rig_(rig),
      heads_(heads),
      pages_(rig, heads, lengths),
      batch_(rig, max_rows),
      keys_(pages_.rows(), heads.dim, NAN),
      values_(keys_),
      queries_(rig.blank(max_rows, heads.query_cols())),
      gates_(heads.has_gates ? rig.blank(max_rows, kColumnUnit + heads.query_cols()) : Matrix()),
      out_(rig.blank(max_rows, heads.query_cols())),
      // From negligible to greater than any score.
      sinks_(rig.random(1, heads.queries(), 8)),
      device_sinks_(heads.has_sinks ? rig.upload(sinks_, DType::kFloat32) : Matrix()),
      device_window_positions_(rig.upload(std::vector<int32_t>(max_rows))) {
  for (int slot = 0; slot < std::ssize(lengths); ++slot) {
    const Table keys = rig.random(lengths[slot] * heads.kv, heads.dim);
    const Table values = rig.random(keys.rows, heads.dim);
    for (int i = 0; i < keys.rows; ++i) {
      const int row = pages_.row_of(slot, i / heads.kv, i % heads.kv);
      keys_.set_row(row, keys[i]);
      values_.set_row(row, values[i]);
    }
  }
  upload_pages();
  rig.ops().prepare_attention(heads.queries(), heads.dim,
                              *std::max_element(lengths.begin(), lengths.end()));
}

std::span<float> AttentionProblem::key(int slot, int position, int head) {
  return keys_[pages_.row_of(slot, position, head)];
}

std::span<float> AttentionProblem::value(int slot, int position, int head) {
  return values_[pages_.row_of(slot, position, head)];
}

void AttentionProblem::upload_pages() { pages_.write(keys_, values_); }

void AttentionProblem::load(const std::vector<Piece>& pieces, bool anchored) {
  batch_.load(pieces);
  window_positions_.clear();
  for (const Piece& piece : pieces) {
    const int first = static_cast<int>(window_positions_.size());
    for (int i = 0; i < piece.rows; ++i) {
      window_positions_.push_back(batch_.position(anchored ? first : first + i));
    }
  }
  rig_.device().upload(device_window_positions_, window_positions_.data(),
                       sizeof(int32_t) * window_positions_.size());
}

int AttentionProblem::window_start(int row) const {
  return heads_.window > 0 ? std::max(0, window_positions_[row] + 1 - heads_.window) : 0;
}

void AttentionProblem::attend(const Table& queries, const Activations& out) {
  rig_.write(queries_, queries);
  if (gates_.present()) {
    Table gates(queries.rows, gates_.cols, NAN);
    for (int row = 0; row < gates.rows; ++row) {
      std::ranges::copy(queries[row], gates[row].begin() + kColumnUnit);
    }
    rig_.write(gates_, gates);
  }
  Batch batch = batch_.view();
  batch.settled = true;  // an upload has ended before any later kernel starts
  rig_.ops().attention({.batch = batch,
                        .queries = queries_.top(batch_.rows()),
                        .kv = pages_.layer(),
                        .out = out.values,
                        .out_fp8 = out.fp8,
                        .gates = gates_,
                        .gate_column = kColumnUnit,
                        .window = heads_.window,
                        .window_position = device_window_positions_,
                        .sinks = static_cast<const float*>(device_sinks_.data)});
}

Table AttentionProblem::attend(const Table& queries) {
  const int rows = batch_.rows();
  const Matrix watched = out_.top(std::min(rows + 2, out_.rows));
  rig_.clear(watched);
  attend(queries, {out_.top(rows)});
  Table out = rig_.read(watched);
  for (int row = 0; row < out.rows; ++row) {
    if (row >= rows || !batch_.live(row)) rig_.expect_blank(out, row);
  }
  return out;
}

std::vector<Expected> AttentionProblem::reference(const Table& queries, int row, int head,
                                                  double share_error) {
  const int slot = batch_.slot(row);
  const int length = batch_.position(row) + 1;
  const int dim = heads_.dim;
  const std::span<const float> query = queries[row].subspan(head * dim, dim);

  std::vector<double> scores(length, -INFINITY);
  double score_error = 0;
  for (int position = window_start(row); position < length; ++position) {
    const std::span<const float> k = key(slot, position, head / heads_.group);
    const Expected product = reference_dot(query, k);
    scores[position] = product.value / std::sqrt(dim);
    score_error = std::max(score_error, product.slack / std::sqrt(dim));
  }
  if (heads_.has_sinks) scores.push_back(sinks_[0][head]);
  const double top = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - top);

  // A score's error is a relative error in its share, and in the total.
  const double error = share_error + 2 * (score_error + float_error(length));
  std::vector<Expected> out(dim);
  for (int position = window_start(row); position < length; ++position) {
    const std::span<const float> v = value(slot, position, head / heads_.group);
    const double share = scores[position] / total;
    for (int i = 0; i < dim; ++i) {
      out[i].value += share * v[i];
      out[i].slack += share * std::abs(v[i]) * error;
    }
  }
  for (int i = 0; heads_.has_gates && i < dim; ++i) {
    out[i].value /= 1 + std::exp(-double{query[i]});
    out[i].slack /= 1 + std::exp(-double{query[i]});
  }
  return out;
}

}  // namespace outrider
