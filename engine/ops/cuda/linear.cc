#include "engine/ops/cuda/linear.h"

#include <algorithm>
#include <bit>

#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/order_probe.h"

namespace outrider {
namespace {

// Below this, cuBLASLt has no fast algorithm that leaves a sum in one piece.
constexpr int kSmallestBucket = 32;
// Up to here its favourite may take twice as long as another that it offers.
constexpr int kLargestTimedBucket = 2304;
// Below this, it may offer a fast one only for more rows, or for a shorter sum.
constexpr int kWellServedRows = 128;
constexpr double kClearlyFaster = 0.98;
// From these efficiencies on, the tiled kernel beats cuBLASLt, and cuBLASLt with SwiGLU after it.
constexpr double kTiledEfficiency = 0.95;
constexpr double kGatedEfficiency = 0.9;

}  // namespace

// Eight buckets to each doubling, so padding wastes at most an eighth of a large product.
int CudaLinear::padded_rows(int rows) {
  const int eighth = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows))) / 8;
  return round_up(rows, std::max(kSmallestBucket, eighth));
}

std::vector<Blas::Algorithm> CudaLinear::candidates(const LinearArgs& args) const {
  std::vector<Blas::Algorithm> found = blas_.algorithms(args);
  if (args.in.rows >= kWellServedRows) return found;
  for (const int rows : {args.in.rows, 2 * args.in.rows, kWellServedRows}) {
    LinearArgs similar{args.in.top(rows), args.weight, args.out.top(rows)};
    similar.in.cols = similar.weight.cols = std::min(args.weight.cols, args.weight.rows);
    for (const Blas::Algorithm& algorithm : blas_.algorithms(similar)) {
      const bool known = std::ranges::any_of(found, [&](const Blas::Algorithm& other) {
        return std::ranges::equal(other.data, algorithm.data);
      });
      if (!known && blas_.suits(args, algorithm)) found.push_back(algorithm);
    }
  }
  return found;
}

// All that agree give the same bits, so choosing among them by the clock changes no answer.
std::optional<Blas::Algorithm> CudaLinear::agreeing_algorithm(OrderProbe& probe, int rows) const {
  const bool timed = rows <= kLargestTimedBucket;
  std::optional<Blas::Algorithm> best;
  double best_seconds = 0;
  for (const Blas::Algorithm& algorithm : candidates(probe.operands(rows))) {
    const auto multiply = [&](const LinearArgs& args) { blas_.multiply(args, algorithm); };
    if (!probe.agrees(multiply, rows)) continue;
    if (!timed) return algorithm;
    const double seconds = probe.seconds(multiply, rows);
    if (best && seconds > kClearlyFaster * best_seconds) continue;
    best = algorithm;
    best_seconds = seconds;
  }
  return best;
}

// The standard is the streamed kernel's order, which cuBLASLt shares on the GPUs that we know. If
// it does not, the standard is cuBLASLt's own, provided that it holds for every bucket.
CudaLinear::Plan CudaLinear::plan_for(OrderProbe& probe, int max_rows) const {
  size_t buckets = 0;
  const auto fill_buckets = [&](bool streams_few_rows) {
    Plan plan{.max_rows = max_rows, .streams_few_rows = streams_few_rows};
    buckets = 0;
    for (int rows = kSmallestBucket; rows <= max_rows; rows = padded_rows(rows + 1), ++buckets) {
      if (const auto found = agreeing_algorithm(probe, rows)) plan.by_bucket[rows] = *found;
    }
    return plan;
  };
  probe.adopt([&](const LinearArgs& args) { launch_streamed_linear(device_, args); }, 1);
  Plan mixed = fill_buckets(true);
  const std::vector<Blas::Algorithm> widest = blas_.algorithms(probe.operands(max_rows));
  if (mixed.by_bucket.size() == buckets || widest.empty()) return mixed;

  probe.adopt([&](const LinearArgs& args) { blas_.multiply(args, widest[0]); }, max_rows);
  Plan blas_only = fill_buckets(false);
  return blas_only.by_bucket.size() == buckets ? blas_only : mixed;
}

void CudaLinear::prepare(const Matrix& weight, DType out_dtype, int max_rows) {
  max_rows = padded_rows(max_rows);
  Plan& plan = plans_[{weight.rows, weight.cols, weight.dtype, out_dtype}];
  if (plan.max_rows >= max_rows) return;
  OrderProbe probe(device_, weight, out_dtype, max_rows);
  plan = plan_for(probe, max_rows);
  plan.tiles_agree =
      plan.streams_few_rows && out_dtype == weight.dtype && has_tiled_linear() &&
      probe.agrees([&](const LinearArgs& args) { launch_tiled_linear(device_, args); }, max_rows);
}

const CudaLinear::Plan& CudaLinear::plan_of(const LinearArgs& args) const {
  const auto found =
      plans_.find({args.weight.rows, args.weight.cols, args.weight.dtype, args.out.dtype});
  ensure(found != plans_.end() && args.in.rows <= found->second.max_rows,
         "a product's shape was not prepared");
  return found->second;
}

bool CudaLinear::tiles(const LinearArgs& args, double least_efficiency) const {
  return plan_of(args).tiles_agree && tiled_linear_efficiency(device_, args) >= least_efficiency;
}

void CudaLinear::run_gated(const LinearArgs& args, const Matrix& out) const {
  if (tiles(args, kGatedEfficiency)) return launch_tiled_gated_linear(device_, args, out);
  run(args);
  launch_swiglu(device_, {args.out, out});
}

void CudaLinear::run(const LinearArgs& args) const {
  if (tiles(args, kTiledEfficiency)) return launch_tiled_linear(device_, args);
  const Plan& plan = plan_of(args);
  const int bucket = padded_rows(args.in.rows);
  const auto algorithm = plan.by_bucket.find(bucket);
  if ((plan.streams_few_rows && args.in.rows <= kStreamedRows) ||
      algorithm == plan.by_bucket.end()) {
    launch_streamed_linear(device_, args);
  } else {
    blas_.multiply({args.in.top(bucket), args.weight, args.out.top(bucket)}, algorithm->second);
  }
}

}  // namespace outrider
