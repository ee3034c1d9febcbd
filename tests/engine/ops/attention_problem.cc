#include "tests/engine/ops/attention_problem.h"

#include <algorithm>

namespace outrider {

AttentionProblem::AttentionProblem(Rig& rig, const Heads& heads, const std::vector<int>& lengths,
                                   int max_rows)
    : rig_(rig),
      heads_(heads),
      pages_(rig, heads, lengths),
      batch_(rig, max_rows),
      keys_(pages_.keys().rows, heads.dim, NAN),
      values_(keys_),
      queries_(rig.blank(max_rows, heads.query_cols())),
      gates_(heads.has_gates ? rig.blank(max_rows, kColumnUnit + heads.query_cols()) : Matrix()),
      out_(rig.blank(max_rows, heads.query_cols())) {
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

void AttentionProblem::upload_pages() {
  rig_.write(pages_.keys(), keys_);
  rig_.write(pages_.values(), values_);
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
                        .window = heads_.window});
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
  for (int position = heads_.window > 0 ? std::max(0, length - heads_.window) : 0;
       position < length; ++position) {
    const std::span<const float> k = key(slot, position, head / heads_.group);
    const Expected product = reference_dot(query, k);
    scores[position] = product.value / std::sqrt(dim);
    score_error = std::max(score_error, product.slack / std::sqrt(dim));
  }
  const double top = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - top);

  // A score's error is a relative error in its share, and in the total.
  const double error = share_error + 2 * (score_error + float_error(length));
  std::vector<Expected> out(dim);
  for (int position = 0; position < length; ++position) {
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
