#include "engine/ops/cuda/linear.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/ops/cuda/gemm/kernels.h"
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
// Up to here the GEMM of gemm/ beats cuBLASLt, since it starts on its weights while the kernels
// before it still run. No timing of a lone GEMM shows that.
constexpr int kMostResidentRows = 48;
// The streamed kernel gains by wgmma where its sums are long, and its strips leave half the
// multiprocessors free.
constexpr int kFewestWgmmaInputs = 4096;
constexpr int kMostWgmmaOutputsEach = 8;
constexpr int kFewestTiledRows = 128;
// SwiGLU as a kernel of its own adds 8% to its GEMM. The rest allows for timing a lone GEMM: under
// sustained load, at the power limit, the tiled kernel does better against cuBLASLt.
constexpr double kSwigluShare = 0.2;

}  // namespace

// Eight buckets to each doubling, so padding wastes at most an eighth of a large GEMM.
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
CudaLinear::Route CudaLinear::agreeing_algorithm(OrderProbe& probe, int rows) const {
  Route best;
  for (const Blas::Algorithm& algorithm : candidates(probe.operands(rows))) {
    const auto multiply = [&](const LinearArgs& args) { blas_.multiply(args, algorithm); };
    if (!probe.agrees(multiply, rows)) continue;
    const double seconds = probe.seconds(multiply, rows);
    if (!best.algorithm || seconds < kClearlyFaster * best.seconds) best = {algorithm, seconds};
    if (rows > kLargestTimedBucket) break;
  }
  return best;
}

// The standard is the streamed kernel's order, which cuBLASLt shares on the GPUs that we know. One
// of cuBLASLt's own would depend on max_rows, and so on the draft length.
CudaLinear::Plan CudaLinear::plan_for(OrderProbe& probe, int max_rows) const {
  probe.adopt([&](const LinearArgs& args) { launch_streamed_linear(device_, args); });
  Plan plan{.max_rows = max_rows};
  for (int rows = kSmallestBucket; rows <= max_rows; rows = padded_rows(rows + 1)) {
    const Route route = agreeing_algorithm(probe, rows);
    if (route.algorithm) plan.by_bucket[rows] = route;
  }
  return plan;
}

void CudaLinear::try_tiles(OrderProbe& probe, Plan& plan) const {
  const auto multiply = [&](const LinearArgs& args) { launch_tiled_linear(device_, args); };
  if (!has_tiled_linear() || !probe.agrees(multiply, plan.max_rows)) return;
  for (auto& [rows, route] : plan.by_bucket) {
    if (rows < kFewestTiledRows) continue;
    const double seconds = probe.seconds(multiply, rows);
    route.tiles = seconds < route.seconds;
    route.tiles_gated = seconds < (1 + kSwigluShare) * route.seconds;
  }
}

void CudaLinear::try_wgmma(OrderProbe& probe, Plan& plan) const {
  const auto multiply = [&](const LinearArgs& args) {
    launch_streamed_wgmma_linear(device_, args);
  };
  plan.streams_by_wgmma = has_tiled_linear() && probe.agrees(multiply, kWgmmaStreamedRows);
}

void CudaLinear::launch_resident(const Gemm& gemm) const {
  launch_warpgroup_gemm(device_, gemm, choose_tiling(gemm, device_.multiprocessors()));
}

void CudaLinear::try_resident(OrderProbe& probe, Plan& plan) const {
  const auto multiply = [&](const LinearArgs& args) { launch_resident({args}); };
  plan.has_resident = has_tiled_linear() && plan.max_rows >= kMostResidentRows &&
                      probe.agrees(multiply, kMostResidentRows);
}

void CudaLinear::prepare(const Matrix& weight, DType out_dtype, int max_rows) {
  max_rows = padded_rows(max_rows);
  Plan& plan = plans_[{weight.rows, weight.cols, weight.dtype, out_dtype}];
  if (plan.max_rows >= max_rows) return;
  OrderProbe probe(device_, weight, out_dtype, max_rows);
  plan = plan_for(probe, max_rows);
  if (max_rows > kWellServedRows && !plan.by_bucket.contains(max_rows)) {
    spdlog::warn(
        "no cuBLASLt algorithm adds in our order for {} rows and a weight of {} x {}; answers are "
        "the same, but prefill and large batches will be slow",
        max_rows, weight.rows, weight.cols);
  }
  const bool is_narrow = weight.rows <= kMostWgmmaOutputsEach * device_.multiprocessors();
  if (is_narrow && weight.cols >= kFewestWgmmaInputs) try_wgmma(probe, plan);
  if (out_dtype != weight.dtype) return;
  try_tiles(probe, plan);
  try_resident(probe, plan);
}

CudaLinear::Route CudaLinear::route_of(const LinearArgs& args) const {
  const auto found =
      plans_.find({args.weight.rows, args.weight.cols, args.weight.dtype, args.out.dtype});
  ensure(found != plans_.end() && args.in.rows <= found->second.max_rows,
         "a GEMM's shape was not prepared");
  const Plan& plan = found->second;
  if (args.in.rows <= kWgmmaStreamedRows) return {.streams_by_wgmma = plan.streams_by_wgmma};
  if (args.in.rows <= kStreamedRows) return {};
  if (args.in.rows <= kMostResidentRows && plan.has_resident) return {.is_resident = true};
  const auto route = plan.by_bucket.find(padded_rows(args.in.rows));
  return route == plan.by_bucket.end() ? Route() : route->second;
}

void CudaLinear::run(const LinearArgs& args) {
  const StreamStart start{.fill_cycles = std::exchange(fill_cycles_, 0)};
  const Route route = route_of(args);
  if (route.is_resident) return launch_resident({args});
  if (route.streams_by_wgmma) return launch_streamed_wgmma_linear(device_, args);
  if (route.tiles) return launch_tiled_linear(device_, args);
  if (!route.algorithm) return launch_streamed_linear(device_, args, start);
  const int bucket = padded_rows(args.in.rows);
  blas_.multiply({args.in.top(bucket), args.weight, args.out.top(bucket)}, *route.algorithm);
}

bool CudaLinear::run_fused(const LinearArgs& args, const Matrix& out) {
  const Route route = route_of(args);
  if (route.is_resident) {
    Gemm gemm{args, true};
    gemm.out = out;
    launch_resident(gemm);
  } else if (route.tiles_gated) {
    launch_tiled_gated_linear(device_, args, out);
  } else if (!route.algorithm) {
    launch_streamed_gated_linear(device_, args, out);
    fill_cycles_ = cycles_of_small_gated_linear(device_, args);
  } else {
    return false;
  }
  return true;
}

}  // namespace outrider
