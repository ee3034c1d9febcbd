#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// The optional operands as floats. An absent one is empty.
struct RopeWeights {
  std::vector<float> bias;
  std::vector<float> q_norm;
  std::vector<float> k_norm;
};

void rotate(std::span<float> head, const float* rotation) {
  const size_t half = head.size() / 2;
  for (size_t j = 0; j < half; ++j) {
    const float cosine = rotation[j];
    const float sine = rotation[half + j];
    const float first = head[j];
    const float second = head[half + j];
    head[j] = first * cosine - second * sine;
    head[half + j] = second * cosine + first * sine;
  }
}

void store_head(const Kernels& kernels, const KvLayer& kv, int64_t offset, std::span<float> key,
                std::span<float> value) {
  void* stored_key = static_cast<std::byte*>(kv.keys) + offset * size_of(kv.dtype);
  void* stored_value = static_cast<std::byte*>(kv.values) + offset * size_of(kv.dtype);
  // The value is judged as stored, since rounding to float16 can overflow.
  kernels.narrow(value.data(), stored_value, kv.dtype, kv.head_dim);
  kernels.widen(stored_value, kv.dtype, value.data(), kv.head_dim);
  if (!std::all_of(value.begin(), value.end(), [](float x) { return std::isfinite(x); })) {
    std::fill(key.begin(), key.end(), NAN);
    std::fill(value.begin(), value.end(), 0.0F);
    kernels.narrow(value.data(), stored_value, kv.dtype, kv.head_dim);
  }
  kernels.narrow(key.data(), stored_key, kv.dtype, kv.head_dim);
}

// `qkv` is room for one row.
void rope_row(const Kernels& kernels, const RopeArgs& args, const RopeWeights& weights, int row,
              std::span<float> qkv) {
  const KvLayer& kv = args.kv;
  const int query_heads = args.queries.cols / kv.head_dim;
  const int position = args.batch.position[row];
  const int passed_over = args.qkv.cols / kv.head_dim - query_heads - 2 * kv.heads;
  const auto head = [&](int index) {
    return qkv.subspan((index + (index < query_heads ? 0 : passed_over)) * kv.head_dim,
                       kv.head_dim);
  };

  kernels.widen(args.qkv.row(row), args.qkv.dtype, qkv.data(), args.qkv.cols);
  for (size_t i = 0; i < weights.bias.size(); ++i) qkv[i] += weights.bias[i];
  for (int h = 0; h < query_heads + kv.heads; ++h) {
    const std::vector<float>& norm = h < query_heads ? weights.q_norm : weights.k_norm;
    if (!norm.empty()) rms_normalize(head(h), norm, args.epsilon);
    if (!args.rotation.present()) continue;
    rotate(head(h).first(args.rotation.cols),
           static_cast<const float*>(args.rotation.row(position)));
  }
  kernels.narrow(qkv.data(), args.queries.row(row), args.queries.dtype, args.queries.cols);
  for (int h = 0; h < kv.heads; ++h) {
    store_head(kernels, kv, kv.offset(args.batch.slot[row], position, h), head(query_heads + h),
               head(query_heads + kv.heads + h));
  }
}

void check_positions(const RopeArgs& args) {
  Range held = {0, args.kv.table.stride * kPageTokens};
  if (args.rotation.present()) held.end = std::min(held.end, args.rotation.rows);
  for (int row = 0; row < args.batch.rows; ++row) {
    ensure(args.batch.slot[row] == kNoSlot || held.contains(args.batch.position[row]),
           "rope: position ", args.batch.position[row], " is outside the tables");
  }
}

}  // namespace

void CpuOps::rope(const RopeArgs& args) {
  ensure(args.qkv.cols >= args.queries.cols + 2 * args.kv.heads * args.kv.head_dim &&
             args.qkv.cols % args.kv.head_dim == 0 && args.rotation.cols <= args.kv.head_dim &&
             args.kv.head_dim % kColumnUnit == 0 &&
             (!args.bias.present() || args.bias.cols == args.qkv.cols) &&
             args.q_norm.present() == args.k_norm.present(),
         "rope: the shapes disagree");
  device_.enqueue([this, args] {
    check_positions(args);
    const RopeWeights weights = {widened(args.bias), widened(args.q_norm), widened(args.k_norm)};
    share_out(args.batch.rows, 4 * args.qkv.cols, [&](Range rows) {
      std::vector<float> qkv(args.qkv.cols);
      for (int row = rows.begin; row < rows.end; ++row) {
        if (args.batch.slot[row] != kNoSlot) rope_row(kernels_, args, weights, row, qkv);
      }
    });
  });
}

}  // namespace outrider
