#include "tests/engine/ops/delta_net_problem.h"

#include <algorithm>
#include <numeric>

namespace outrider {
namespace {

constexpr float kOutputEpsilon = 1e-6F;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double dot_of(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

DeltaNetProblem::DeltaNetProblem(Rig& rig, const DeltaHeads& heads, int length)
    : rig_(rig),
      heads_(heads),
      projected_(rig.random(length, heads.conv_cols() + heads.value_cols(), 2)),
      gates_(rig.random(length, heads.gate_cols(), 4)),
      conv_(rig.random(heads.conv_cols(), kConvTaps)),
      log_rate_(1, heads.value_heads),
      step_bias_(rig.random(1, heads.value_heads)),
      norm_(rig.random(1, heads.value_dim, 2)),
      batch_(rig, kSlots * length),
      states_(rig.device(), {{heads, rig.dtype(), ring_rows_for(kMaxDecodeRows)}},
              kSlots + kSnapshots, kSlots) {
  // From a head that remembers the whole text to one that forgets at once.
  for (int head = 0; head < heads.value_heads; ++head) {
    log_rate_[0][head] = -7 + 12.0F * head / std::max(1, heads.value_heads - 1);
  }
  const auto floats = [&](const Table& table) {
    return static_cast<const float*>(rig.upload(table, DType::kFloat32).data);
  };
  const int rows = kSlots * length;
  args_ = {.state = states_.layer(0),
           .is_settled = true,  // an upload has ended before any later kernel starts
           .projected = rig.blank(rows, projected_.cols),
           .gates = rig.blank(rows, gates_.cols),
           .conv = rig.upload(conv_),
           .log_rate = floats(log_rate_),
           .step_bias = floats(step_bias_),
           .norm = floats(norm_),
           .epsilon = kOutputEpsilon,
           .out = {rig.blank(rows, heads.value_cols())},
           .scratch_bytes = delta_net_scratch_bytes(heads, rows)};
  args_.scratch = rig.allocate(args_.scratch_bytes);
  // What a state held before must not matter.
  rig.device().fill(args_.state.data, 0xFF, (kSlots + kSnapshots) * args_.state.stride_bytes);
}

Table DeltaNetProblem::run(const Step& step) {
  std::vector<Piece> pieces;
  std::vector<int> sources;  // of each row, in the text; -1 for a wrong one
  for (const Decoding& decoding : step.decodes) {
    pieces.push_back({decoding.slot, decoding.position, decoding.rows});
    for (int i = 0; i < decoding.rows; ++i) {
      sources.push_back(i < decoding.true_rows ? decoding.position + i : -1);
    }
  }
  const int decode_rows = static_cast<int>(sources.size());
  for (const auto& [slot, positions] : step.chunks) {
    pieces.push_back({slot, positions.begin, positions.size()});
    for (int i = positions.begin; i < positions.end; ++i) sources.push_back(i);
  }
  batch_.load(pieces);
  Batch decoding = batch_.view();
  decoding.rows = decode_rows;
  decoding.span_count = static_cast<int>(step.decodes.size());
  states_.open_pass(decoding, step.chunks, step.saves);

  const int rows = batch_.rows();
  const auto gathered = [&](const Table& text) {
    constexpr float kWrongScales[] = {3, 60000, INFINITY, NAN};
    Table table(rows, text.cols);
    for (int row = 0; row < rows; ++row) {
      table.set_row(row, sources[row] >= 0
                             ? text[sources[row]]
                             : rig_.random(1, text.cols, kWrongScales[rig_.random_below(4)])[0]);
    }
    return table;
  };
  DeltaNetArgs args = args_;
  args.runs = states_.runs();
  args.projected = args.projected.top(rows);
  args.gates = args.gates.top(rows);
  args.out = {step.out.present() ? step.out : args.out.values.top(rows), step.out_fp8};
  if (!step.has_scratch) args.scratch_bytes = 0;
  rig_.clear(args.out.values);
  rig_.write(args.projected, gathered(projected_));
  rig_.write(args.gates, gathered(gates_));
  rig_.ops().delta_net(args);
  return rig_.read(args.out.values);
}

double DeltaNetProblem::convolved(int position, int column) const {
  double sum = 0;
  for (int back = 0; back < kConvTaps && back <= position; ++back) {
    sum += double{conv_[column][kConvTaps - 1 - back]} * projected_[position - back][column];
  }
  return sum * logistic(sum);
}

// A `length` of 0 leaves it as it is.
std::vector<double> DeltaNetProblem::convolved_head(int position, int column, int size,
                                                    double length) const {
  std::vector<double> head(size);
  for (int i = 0; i < size; ++i) head[i] = convolved(position, column + i);
  const double scale = length > 0 ? length / std::sqrt(dot_of(head, head) + 1e-6) : 1;
  for (double& value : head) value *= scale;
  return head;
}

Table DeltaNetProblem::reference() const {
  const int key_dim = heads_.key_dim;
  const int value_dim = heads_.value_dim;
  Table out(projected_.rows, heads_.value_cols());
  for (int head = 0; head < heads_.value_heads; ++head) {
    std::vector state(value_dim, std::vector<double>(key_dim));
    const int key_column = head / heads_.group() * key_dim;
    const int column = head * value_dim;
    for (int t = 0; t < out.rows; ++t) {
      const auto query = convolved_head(t, key_column, key_dim, 1 / std::sqrt(key_dim));
      const auto key = convolved_head(t, heads_.key_cols() + key_column, key_dim, 1);
      const auto value = convolved_head(t, 2 * heads_.key_cols() + column, value_dim, 0);
      const double a = double{gates_[t][heads_.value_heads + head]} + step_bias_[0][head];
      const double decay =
          std::exp(-std::exp(double{log_rate_[0][head]}) * std::log1p(std::exp(a)));
      std::vector<double> result(value_dim);
      for (int v = 0; v < value_dim; ++v) {
        for (double& element : state[v]) element *= decay;
        const double update = logistic(gates_[t][head]) * (value[v] - dot_of(state[v], key));
        for (int k = 0; k < key_dim; ++k) state[v][k] += update * key[k];
        result[v] = dot_of(state[v], query);
      }
      const double scale = 1 / std::sqrt(dot_of(result, result) / value_dim + kOutputEpsilon);
      for (int v = 0; v < value_dim; ++v) {
        const double z = projected_[t][heads_.conv_cols() + column + v];
        out[t][column + v] = static_cast<float>(result[v] * scale * norm_[0][v] * z * logistic(z));
      }
    }
  }
  return out;
}

}  // namespace outrider
