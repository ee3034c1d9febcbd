#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// Attends with the group of query heads that share a KV head, which is read once for them all.
// A row is computed by itself, so neither its span nor the batch can change its bits.
class GroupAttention {
 public:
  GroupAttention(const Kernels& kernels, const AttentionArgs& args)
      : kernels_(kernels),
        args_(args),
        group_(args.queries.cols / (args.kv.heads * args.kv.head_dim)),
        width_(group_ * args.kv.head_dim),
        queries_(width_),
        mixed_(width_),
        totals_(group_) {}

  void attend(int row, int kv_head) {
    slot_ = args_.batch.slot[row];
    kv_head_ = kv_head;
    length_ = args_.batch.position[row] + 1;
    first_ = args_.window > 0 ? std::max(0, args_.window_position[row] + 1 - args_.window) : 0;
    stride_ = round_up(length_ + 1, kPageTokens);  // with room for a sink
    scores_.resize(static_cast<size_t>(group_) * stride_);

    kernels_.widen(group_in(args_.queries, row), args_.queries.dtype, queries_.data(), width_);
    score_keys();
    const float scale =
        args_.scale != 0 ? args_.scale : 1 / std::sqrt(static_cast<float>(args_.kv.head_dim));
    for (int h = 0; h < group_; ++h) {
      float* scores = &scores_[int64_t{h} * stride_];
      int end = length_;
      if (args_.sinks != nullptr) scores[end++] = args_.sinks[kv_head * group_ + h] / scale;
      totals_[h] = kernels_.exponentiate(scores + first_, end - first_, scale);
    }
    mix_values();
    if (args_.gates.present()) apply_gates(row);
    kernels_.narrow(mixed_.data(), group_in(args_.out, row), args_.out.dtype, width_);
  }

 private:
  void* group_in(const Matrix& matrix, int row) const {
    return static_cast<std::byte*>(matrix.row(row)) + size_of(matrix.dtype) * kv_head_ * width_;
  }

  // The page that starts at a position, in keys or values. Past the end, the last one.
  void* stored_page(void* pool, int position) const {
    const KvLayer& kv = args_.kv;
    const int64_t offset =
        kv.offset(slot_, std::min(position, (length_ - 1) / kPageTokens * kPageTokens), kv_head_);
    return static_cast<std::byte*>(pool) + offset * kv.element_bytes();
  }

  // The same as a matrix. That of an FP8 page lasts until the next call.
  Matrix page(void* pool, int position) {
    const KvLayer& kv = args_.kv;
    void* stored = stored_page(pool, position);
    if (!kv.is_fp8) return {stored, kv.dtype, kPageTokens, kv.head_dim};
    widened_.resize(static_cast<size_t>(kPageTokens) * kv.head_dim);
    kernels_.dequantize(static_cast<const uint8_t*>(stored), 1, widened_.data(),
                        kPageTokens * kv.head_dim);
    return {widened_.data(), DType::kFloat32, kPageTokens, kv.head_dim};
  }

  int first_page() const { return first_ / kPageTokens * kPageTokens; }

  // Scores whole pages. Nothing reads the scores before first_ or past length_.
  void score_keys() {
    for (int position = first_page(); position < length_; position += kPageTokens) {
      kernels_.dot({.in = queries_.data(),
                    .rows = group_,
                    .weight = page(args_.kv.keys, position),
                    .next = stored_page(args_.kv.keys, position + kPageTokens),
                    .out = &scores_[position],
                    .out_stride = stride_});
    }
  }

  void mix_values() {
    std::fill(mixed_.begin(), mixed_.end(), 0.0F);
    for (int position = first_page(); position < length_; position += kPageTokens) {
      const int hidden = std::max(0, first_ - position);
      const int count = std::min(kPageTokens, length_ - position) - hidden;
      kernels_.mix({.shares = &scores_[position + hidden],
                    .rows = group_,
                    .shares_stride = stride_,
                    .values = page(args_.kv.values, position).slice(hidden, count),
                    .next = stored_page(args_.kv.values, position + kPageTokens),
                    .out = mixed_.data()});
    }
    const int head_dim = args_.kv.head_dim;
    for (int h = 0; h < group_; ++h) {
      for (int i = 0; i < head_dim; ++i) mixed_[h * head_dim + i] /= totals_[h];
    }
  }

  void apply_gates(int row) {
    const Matrix& gates = args_.gates;
    std::vector<float>& values = queries_;  // which are done with
    kernels_.widen(
        static_cast<std::byte*>(group_in(gates, row)) + args_.gate_column * size_of(gates.dtype),
        gates.dtype, values.data(), width_);
    for (int i = 0; i < width_; ++i) mixed_[i] /= 1 + std::exp(-values[i]);
  }

  const Kernels& kernels_;
  const AttentionArgs& args_;
  int group_;
  int width_;
  std::vector<float> queries_;  // [group_, head_dim]
  std::vector<float> mixed_;    // the same
  std::vector<float> totals_;   // [group_]
  std::vector<float> scores_;   // [group_, stride_]
  std::vector<float> widened_;  // [kPageTokens, head_dim]
  int slot_ = 0;
  int kv_head_ = 0;
  int first_ = 0;  // the row attends to the positions from here to length_
  int length_ = 0;
  int stride_ = 0;
};

std::vector<int> rows_in_spans(const Batch& batch, int max_positions) {
  std::vector<int> rows;
  for (const RowSpan& span : std::span(batch.spans, batch.span_count)) {
    const int first = span.first_row;
    ensure(span.rows <= batch.max_span_rows && (span.rows == 0 || first + span.rows <= batch.rows),
           "attention: a span of ", span.rows, " rows from row ", first, " exceeds the batch");
    for (int row = first; row < first + span.rows; ++row) {
      const int rise = batch.position[row] - batch.position[first];
      ensure(batch.slot[row] != kNoSlot && batch.slot[row] == batch.slot[first] &&
                 (rise == row - first || rise == 0),
             "attention: row ", row, " does not continue its span");
      ensure(batch.position[row] >= 0 && batch.position[row] < max_positions,
             "attention: position ", batch.position[row], " was not prepared");
      rows.push_back(row);
    }
  }
  return rows;
}

}  // namespace

void CpuOps::prepare_attention(int query_heads, int head_dim, int max_positions) {
  int& announced = max_positions_[{query_heads, head_dim}];
  announced = std::max(announced, max_positions);
}

void CpuOps::attention(const AttentionArgs& args) {
  const int kv_width = args.kv.heads * args.kv.head_dim;
  ensure(kv_width > 0 && args.queries.cols % kv_width == 0 && args.out.cols == args.queries.cols,
         "attention: the shapes disagree");
  ensure(args.window == 0 || args.window_position != nullptr,
         "attention: a window needs its positions");
  const int max_positions =
      max_positions_[{args.queries.cols / args.kv.head_dim, args.kv.head_dim}];
  device_.enqueue([this, args, max_positions] {
    const std::vector<int> rows = rows_in_spans(args.batch, max_positions);
    const int count = static_cast<int>(rows.size());
    int64_t longest = 0;
    for (const int row : rows) longest = std::max<int64_t>(longest, args.batch.position[row] + 1);
    // A head's rows are neighbours, so that a span's later rows find its pages in the cache.
    share_out(args.kv.heads * count, 2 * longest * args.out.cols / args.kv.heads, [&](Range pairs) {
      GroupAttention group(kernels_, args);
      for (int i = pairs.begin; i < pairs.end; ++i) group.attend(rows[i % count], i / count);
    });
  });
}

}  // namespace outrider
