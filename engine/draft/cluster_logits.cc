#include "engine/draft/cluster_logits.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/cpu/device.h"
#include "engine/ops/routing.h"

namespace outrider {
namespace {

void write_cluster_logits(const ClusterLogitArgs& args, int row) {
  const auto* scores = static_cast<const float*>(args.scores.row(row));
  std::vector<int> order(args.scores.cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int cluster) { return score_key(scores[cluster]); });
  uint8_t* is_chosen = args.is_chosen + int64_t{row} * args.scores.cols;
  for (int rank = 0; rank < args.scores.cols; ++rank) is_chosen[order[rank]] = rank < args.top_k;

  std::vector<float> state(args.states.cols);
  std::vector<float> weights(args.head.cols);
  to_float(args.states.row(row), args.states.dtype, state);
  auto* logits = static_cast<float*>(args.out.row(row));
  for (int token = 0; token < args.head.rows; ++token) {
    logits[token] = -INFINITY;
    if (is_chosen[args.cluster_of[token]] == 0) continue;
    to_float(args.head.row(token), args.head.dtype, weights);
    logits[token] = std::inner_product(state.begin(), state.end(), weights.begin(), 0.0F);
  }
}

}  // namespace

void cluster_logits(Device& device, const ClusterLogitArgs& args) {
  if (args.head.rows == 0) return;
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_cluster_logits(device, args);
#endif
  as_cpu(device).enqueue([args] {
    for (int row = 0; row < args.out.rows; ++row) write_cluster_logits(args, row);
  });
}

}  // namespace outrider
