// The delta rule token by token, in float32. Every pass replays the same operations from a page
// boundary, so a row's bits cannot depend on how its sequence was cut into passes.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

void scale_to_length(std::span<float> values, float length) {
  float squares = 0;
  for (const float value : values) squares += value * value;
  const float scale = length / std::sqrt(squares + kDeltaLengthEpsilon);
  for (float& value : values) value *= scale;
}

// One value head of one run. S is [value_dim, key_dim].
class HeadRecurrence {
 public:
  HeadRecurrence(const Kernels& kernels, const DeltaNetArgs& args, const StateRun& run, int head)
      : kernels_(kernels),
        args_(args),
        heads_(args.state.heads),
        run_(run),
        head_(head),
        matrix_(args.state.matrix_floats()),
        query_(heads_.key_dim),
        key_(heads_.key_dim),
        value_(heads_.value_dim),
        recalled_(heads_.value_dim) {}

  void run() {
    if (run_.folded > 0) std::copy_n(stored(run_.state), matrix_.size(), matrix_.begin());
    for (int position = run_.folded; position < run_.end(); ++position) {
      update(position);
      if (position >= run_.position) write_output(position);
      if (position + 1 == run_.fold_to) std::ranges::copy(matrix_, stored(run_.state));
      for (const StateSave& save : run_.saves) {
        if (position + 1 == save.position) std::ranges::copy(matrix_, stored(save.snapshot));
      }
    }
  }

 private:
  float* stored(StateId state) const { return args_.state.matrix(state, head_); }
  int row_of(int position) const { return run_.first_row + position - run_.position; }

  void widen(const void* row, int column, std::span<float> values) const {
    const DType dtype = args_.state.dtype;
    kernels_.widen(static_cast<const std::byte*>(row) + column * size_of(dtype), dtype,
                   values.data(), static_cast<int>(values.size()));
  }

  float gate(int position, int column) const {
    float value = 0;
    if (position >= run_.position) {
      widen(args_.gates.row(row_of(position)), column, {&value, 1});
    } else {
      widen(args_.state.ring_row(run_.state, position), heads_.conv_cols() + column, {&value, 1});
    }
    return value;
  }

  void convolve(int position, int column, std::span<float> out) {
    taps_.resize(out.size() * kConvTaps);
    inputs_.resize(out.size());
    widen(args_.conv.data, column * kConvTaps, taps_);
    std::ranges::fill(out, 0.0F);
    for (int tap = std::max(0, kConvHistory - position); tap < kConvTaps; ++tap) {
      const int source = position - kConvHistory + tap;
      widen(source >= run_.position ? args_.projected.row(row_of(source))
                                    : args_.state.ring_row(run_.state, source),
            column, inputs_);
      for (size_t i = 0; i < out.size(); ++i) out[i] += taps_[i * kConvTaps + tap] * inputs_[i];
    }
    std::ranges::fill(inputs_, 1.0F);
    kernels_.gate(out.data(), inputs_.data(), static_cast<int>(out.size()), {});
  }

  int key_column() const { return head_ / heads_.group() * heads_.key_dim; }

  // recalled_ = S * vector.
  void recall(const std::vector<float>& vector) {
    kernels_.dot({.in = vector.data(),
                  .rows = 1,
                  .weight = {matrix_.data(), DType::kFloat32, heads_.value_dim, heads_.key_dim},
                  .next = matrix_.data(),
                  .out = recalled_.data()});
  }

  void update(int position) {
    convolve(position, heads_.key_cols() + key_column(), key_);
    convolve(position, 2 * heads_.key_cols() + head_ * heads_.value_dim, value_);
    scale_to_length(key_, 1);
    const float beta = sigmoid(gate(position, head_));
    const float step =
        softplus(gate(position, heads_.value_heads + head_) + args_.step_bias[head_]);
    const float decay = std::exp(-std::exp(args_.log_rate[head_]) * step);
    recall(key_);
    for (int v = 0; v < heads_.value_dim; ++v) {
      const float delta = beta * (value_[v] - decay * recalled_[v]);
      float* row = &matrix_[static_cast<size_t>(v) * heads_.key_dim];
      for (int k = 0; k < heads_.key_dim; ++k) row[k] = decay * row[k] + delta * key_[k];
    }
  }

  void write_output(int position) {
    convolve(position, key_column(), query_);
    scale_to_length(query_, 1 / std::sqrt(static_cast<float>(heads_.key_dim)));
    recall(query_);
    rms_normalize(recalled_, {args_.norm, recalled_.size()}, args_.epsilon);
    const int column = head_ * heads_.value_dim;
    widen(args_.projected.row(row_of(position)), heads_.conv_cols() + column, value_);
    kernels_.gate(value_.data(), recalled_.data(), heads_.value_dim, {});
    const Matrix& out = args_.out.values;
    kernels_.narrow(
        value_.data(),
        static_cast<std::byte*>(out.row(row_of(position))) + column * size_of(out.dtype), out.dtype,
        heads_.value_dim);
  }

  const Kernels& kernels_;
  const DeltaNetArgs& args_;
  const DeltaHeads& heads_;
  const StateRun& run_;
  int head_;
  std::vector<float> matrix_;
  std::vector<float> query_;
  std::vector<float> key_;
  std::vector<float> value_;
  std::vector<float> recalled_;
  std::vector<float> taps_;
  std::vector<float> inputs_;
};

// Puts the rows of these positions into the ring of `target`.
void keep_rows(const DeltaNetArgs& args, const StateRun& run, Range positions, StateId target) {
  const StateLayer& state = args.state;
  const size_t conv_bytes = size_of(state.dtype) * state.heads.conv_cols();
  for (int position = positions.begin; position < positions.end; ++position) {
    auto* kept = static_cast<std::byte*>(state.ring_row(target, position));
    if (position < run.position) {
      std::memcpy(kept, state.ring_row(run.state, position), state.ring_row_bytes());
      continue;
    }
    const int row = run.first_row + position - run.position;
    std::memcpy(kept, args.projected.row(row), conv_bytes);
    std::memcpy(kept + conv_bytes, args.gates.row(row), args.gates.row_bytes());
  }
}

void check_runs(const DeltaNetArgs& args, std::span<const StateRun> runs, bool decodes) {
  for (const StateRun& run : runs) {
    if (run.rows == 0) continue;
    const int held = (decodes ? run.end() : run.position) - run.folded + kConvHistory;
    ensure(run.state != kNoState && run.folded % kPageTokens == 0 && run.folded <= run.position &&
               held <= args.state.ring_rows && run.first_row + run.rows <= args.projected.rows,
           "delta_net: ", run.rows, " rows from position ", run.position,
           " do not follow on a state at ", run.folded);
  }
}

}  // namespace

void CpuOps::delta_net(const DeltaNetArgs& args) {
  const DeltaHeads& heads = args.state.heads;
  ensure(args.projected.cols == heads.conv_cols() + heads.value_cols() &&
             args.gates.cols == heads.gate_cols() && args.conv.rows == heads.conv_cols() &&
             args.out.values.cols == heads.value_cols(),
         "delta_net: the shapes disagree");
  device_.enqueue([this, args] {
    const int value_heads = args.state.heads.value_heads;
    for (const bool decodes : {false, true}) {
      const std::span<const StateRun> runs =
          decodes ? std::span(args.runs.decodes, args.runs.decode_count)
                  : std::span(args.runs.prefills, args.runs.prefill_count);
      check_runs(args, runs, decodes);
      const auto elements = static_cast<int64_t>(args.state.matrix_floats() * kPageTokens);
      share_out(static_cast<int>(runs.size()) * value_heads, elements, [&](Range pairs) {
        for (int pair = pairs.begin; pair < pairs.end; ++pair) {
          const StateRun& run = runs[pair / value_heads];
          if (run.rows > 0) HeadRecurrence(kernels_, args, run, pair % value_heads).run();
        }
      });
      for (const StateRun& run : runs) {
        for (const StateSave& save : run.saves) {
          if (save.position == 0) continue;
          keep_rows(args, run, {save.position - kConvHistory, save.position}, save.snapshot);
        }
        keep_rows(args, run, {std::max(run.position, run.fold_to - kConvHistory), run.end()},
                  run.state);
      }
    }
  });
}

}  // namespace outrider
