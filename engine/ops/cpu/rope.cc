#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/fp8.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// The optional operands as floats. An absent one is empty.
struct RopeWeights {
  std::vector<float> bias;
  std::vector<float> q_norm;
  std::vector<float> k_norm;
};

void rotate(std::span<float> head, std::span<const float> rotation) {
  const size_t half = head.size() / 2;
  const size_t pairs = rotation.size() / 2;
  for (size_t j = 0; j < pairs; ++j) {
    const float cosine = rotation[j];
    const float sine = rotation[pairs + j];
    const float first = head[j];
    const float second = head[half + j];
    head[j] = first * cosine - second * sine;
    head[half + j] = second * cosine + first * sine;
  }
}

void store(const Kernels& kernels, const KvLayer& kv, std::span<const float> head, void* place) {
  if (!kv.is_fp8) return kernels.narrow(head.data(), place, kv.dtype, kv.head_dim);
  std::ranges::transform(head, static_cast<uint8_t*>(place),
                         [](float x) { return narrow_to_fp8(std::isinf(x) ? NAN : x); });
}

void store_head(const Kernels& kernels, const KvLayer& kv, int64_t offset, std::span<float> key,
                std::span<float> value) {
  // From here on a value rounds to infinity in the model's dtype.
  float limit = kv.dtype == DType::kFloat16 ? 0x1.ffep15F : 0x1.ffp127F;
  if (kv.dtype == DType::kFloat32) limit = INFINITY;
  if (!std::ranges::all_of(value, [&](float x) { return std::fabs(x) < limit; })) {
    std::ranges::fill(key, NAN);
    std::ranges::fill(value, 0.0F);
  }
  store(kernels, kv, key, static_cast<std::byte*>(kv.keys) + offset * kv.element_bytes());
  store(kernels, kv, value, static_cast<std::byte*>(kv.values) + offset * kv.element_bytes());
}

// `qkv` is room for one row, and `value` for one head.
void rope_row(const Kernels& kernels, const RopeArgs& args, const RopeWeights& weights, int row,
              std::span<float> qkv, std::span<float> value) {
  const KvLayer& kv = args.kv;
  const int position = args.batch.position[row];
  const auto head = [&](int index) { return qkv.subspan(index * kv.head_dim, kv.head_dim); };
  const auto norm_and_rotate = [&](std::span<float> values, const std::vector<float>& norm) {
    if (!norm.empty()) rms_normalize(values, norm, args.epsilon);
    if (!args.rotation.present()) return;
    rotate(values.first(args.paired_dim()), {static_cast<const float*>(args.rotation.row(position)),
                                             static_cast<size_t>(args.rotation.cols)});
  };

  kernels.widen(args.qkv.row(row), args.qkv.dtype, qkv.data(), args.qkv.cols);
  for (size_t i = 0; i < weights.bias.size(); ++i) qkv[i] += weights.bias[i];
  for (int h = 0; h < args.queries.cols / kv.head_dim; ++h)
    norm_and_rotate(head(h), weights.q_norm);
  kernels.narrow(qkv.data(), args.queries.row(row), args.queries.dtype, args.queries.cols);
  for (int h = 0; h < kv.heads; ++h) {
    std::ranges::copy(head(args.first_value() + h), value.begin());
    if (args.norms_values) rms_normalize(value, {}, args.epsilon);
    const std::span<float> key = head(args.first_key() + h);
    norm_and_rotate(key, weights.k_norm);
    store_head(kernels, kv, kv.offset(args.batch.slot[row], position, h), key, value);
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
  ensure(args.first_key() * args.kv.head_dim >= args.queries.cols &&
             args.qkv.cols % args.kv.head_dim == 0 && args.rotation.cols <= args.kv.head_dim &&
             args.kv.head_dim % kColumnUnit == 0 &&
             (!args.bias.present() || args.bias.cols == args.qkv.cols) &&
             (args.kv.heads == 0 || args.q_norm.present() == args.k_norm.present()),
         "rope: the shapes disagree");
  device_.enqueue([this, args] {
    check_positions(args);
    const RopeWeights weights = {widened(args.bias), widened(args.q_norm), widened(args.k_norm)};
    share_out(args.batch.rows, 4 * args.qkv.cols, [&](Range rows) {
      std::vector<float> qkv(args.qkv.cols);
      std::vector<float> value(args.kv.head_dim);
      for (int row = rows.begin; row < rows.end; ++row) {
        if (args.batch.slot[row] != kNoSlot) rope_row(kernels_, args, weights, row, qkv, value);
      }
    });
  });
}

}  // namespace outrider
