#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

float sigmoid_of(float score) { return 1 / (1 + std::exp(-score)); }

void choose_experts(const RouteArgs& args, int row) {
  const Routing& routing = args.routing;
  int32_t* choices = routing.choices + row * routing.top_k;
  if (args.batch.slot[row] == kNoSlot)
    return std::fill(choices, choices + routing.top_k, kNoExpert);

  const auto* scores = static_cast<const float*>(args.scores.row(row));
  std::vector<int> order(args.routed_experts());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int expert) { return score_key(scores[expert]); });
  const auto weight_of = [&](int rank) { return std::exp(scores[order[rank]] - scores[order[0]]); };
  float total = 0;
  const int routed = args.routed_choices();
  for (int rank = 0; rank < (args.renormalizes ? routed : args.routed_experts()); ++rank)
    total += weight_of(rank);
  float* shares = routing.shares + row * routing.top_k;
  for (int rank = 0; rank < routed; ++rank) {
    choices[rank] = order[rank];
    shares[rank] = weight_of(rank) / total;
    if (args.expert_scales != nullptr) shares[rank] *= args.expert_scales[order[rank]];
  }
  if (!args.last_is_shared) return;
  choices[routed] = args.routed_experts();
  shares[routed] = sigmoid_of(scores[choices[routed]]);
}

// A counting sort.
void sort_by_expert(const RouteArgs& args) {
  const Routing& routing = args.routing;
  std::vector<int> next(routing.experts);
  for (int pair = 0; pair < routing.pairs(); ++pair) {
    if (routing.choices[pair] != kNoExpert) ++next[routing.choices[pair]];
  }
  int rows = 0;
  *routing.tile_count = 0;
  for (int expert = 0; expert < routing.experts; ++expert) {
    const int count = std::exchange(next[expert], rows);
    routing.list_tiles(expert, rows, count, *routing.tile_count);
    *routing.tile_count += routing.tiles_for(count);
    rows += round_up(count, kExpertRowUnit);
  }
  for (int pair = 0; pair < routing.pairs(); ++pair) {
    if (routing.choices[pair] == kNoExpert) continue;
    routing.places[pair] = next[routing.choices[pair]]++;
    std::memcpy(args.sorted.values.row(routing.places[pair]), args.in.row(pair / routing.top_k),
                args.in.row_bytes());
  }
}

}  // namespace

void CpuOps::route(const RouteArgs& args) {
  const Routing& routing = args.routing;
  ensure(routing.rows == args.batch.rows && args.scores.cols >= routing.experts &&
             args.scores.dtype == DType::kFloat32 && routing.experts <= kMaxExperts &&
             routing.top_k <= std::min(routing.experts, kMaxTopK) &&
             args.sorted.values.cols == args.in.cols &&
             args.sorted.values.rows >= routing.sorted_rows(),
         "route: the shapes disagree");
  device_.enqueue([this, args] {
    share_out(args.batch.rows, 64 * args.routing.experts, [&](Range rows) {
      for (int row = rows.begin; row < rows.end; ++row) choose_experts(args, row);
    });
    sort_by_expert(args);
  });
}

void CpuOps::combine(const CombineArgs& args) {
  ensure(args.sorted.cols == args.out.cols && args.out.rows >= args.routing.rows,
         "combine: the shapes disagree");
  device_.enqueue([this, args] {
    const Routing& routing = args.routing;
    const int width = args.out.cols;
    share_out(routing.rows, routing.top_k * width, [&](Range rows) {
      std::vector<float> result(width);
      for (int row = rows.begin; row < rows.end; ++row) {
        std::vector<float> sum(width);
        for (int pair = row * routing.top_k; pair < (row + 1) * routing.top_k; ++pair) {
          if (routing.choices[pair] == kNoExpert) continue;
          kernels_.widen(args.sorted.row(routing.places[pair]), args.sorted.dtype, result.data(),
                         width);
          for (int i = 0; i < width; ++i) sum[i] += routing.shares[pair] * result[i];
        }
        if (args.shared.present() && routing.choices[row * routing.top_k] != kNoExpert) {
          const float share =
              sigmoid_of(static_cast<const float*>(args.scores.row(row))[routing.experts]);
          kernels_.widen(args.shared.row(row), args.shared.dtype, result.data(), width);
          for (int i = 0; i < width; ++i) sum[i] += share * result[i];
        }
        kernels_.narrow(sum.data(), args.out.row(row), args.out.dtype, width);
      }
    });
  });
}

}  // namespace outrider
