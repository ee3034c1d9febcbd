#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention/plan.cuh"
#include "engine/ops/cuda/attention/softmax.cuh"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

// A warp takes this many columns of one query.
OUTRIDER_PORTABLE constexpr int warp_columns(int head_dim) {
  return head_dim < kFp8Group ? head_dim : kFp8Group;
}

template <class T, int kSize>
struct alignas(sizeof(T) * kSize) Run {
  T values[kSize];
};

// The greatest of the lanes' values before this lane's, and of `start`.
__device__ float maximum_before(float value, float start) {
  value = __shfl_up_sync(kAllLanes, value, 1);
  if (threadIdx.x == 0) value = start;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value = fmaxf(value, __shfl_up_sync(kAllLanes, value, distance));
  }
  return value;
}

// Grid: (warps along a row, rows). A lane folds a run of one query's values. The segments come 32
// at a time, and each lane works out the weights of one of those.
template <class T, int kHeadDim>
__global__ void __launch_bounds__(kWarpSize, 1)
    fold_kernel(const __grid_constant__ AttentionPlan plan) {
  constexpr int kStride = partial_floats(kHeadDim);
  constexpr int kRun = warp_columns(kHeadDim) / kWarpSize;
  constexpr int kTurn = 8;  // a short context skips the later turns
  using Floats = Run<float, kRun>;
  using Elements = Run<T, kRun>;
  release_successor();
  const AttentionArgs& args = plan.args;
  if (!args.batch.settled) await_inputs();
  const int row = blockIdx.y;
  const int lane = threadIdx.x;
  const int column = (blockIdx.x * kWarpSize + lane) * kRun;
  const int head = blockIdx.x / (kHeadDim / warp_columns(kHeadDim));
  const int element = column % kHeadDim;
  const int slot = read_early(args.batch.slot + row);
  const VisibleKeys visible = plan.visible_keys(row);
  auto [maximum, sum] = plan.before_keys(head);
  const int shift = plan.segments.shift(visible);
  const int segments = (visible.last >> shift) - (visible.first >> shift) + 1;
  const int query_index = row * plan.query_heads + head;
  const float* partials = plan.partial(query_index, 0);
  const T* gates_at =
      args.gates.data != nullptr ? plan.gates_of<T>(query_index) + element : nullptr;
  if (slot == kNoSlot) return await_inputs();
  await_inputs();

  const Elements gates =
      gates_at != nullptr ? *reinterpret_cast<const Elements*>(gates_at) : Elements{};
  Floats total{};
  for (int left = segments; left > 0; left -= kWarpSize, partials += kWarpSize * kStride) {
    const float2 statistics =
        lane < left ? *reinterpret_cast<const float2*>(partials + lane * kStride + kHeadDim)
                    : float2{-INFINITY, 0};
    Floats runs[kWarpSize];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      if (i % kTurn == 0 && i >= left) break;
      runs[i] =
          i < left ? *reinterpret_cast<const Floats*>(partials + i * kStride + element) : Floats{};
    }
    __syncwarp();  // or the compiler saves registers by loading a few at a time
    const Fold own(maximum_before(statistics.x, maximum), statistics.x);
    maximum = __shfl_sync(kAllLanes, own.maximum, kWarpSize - 1);
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      if (i % kTurn == 0 && i >= left) break;
      Fold fold = own;
      fold.total_weight = __shfl_sync(kAllLanes, own.total_weight, i);
      fold.segment_weight = __shfl_sync(kAllLanes, own.segment_weight, i);
      sum = fold(sum, __shfl_sync(kAllLanes, statistics.y, i));
#pragma unroll
      for (int j = 0; j < kRun; ++j) total.values[j] = fold(total.values[j], runs[i].values[j]);
    }
  }
  const float scale = __frcp_rn(sum);
  Elements results;
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const float value = total.values[j] * scale;
    results.values[j] =
        static_cast<T>(gates_at != nullptr ? value * fast_sigmoid(gates.values[j]) : value);
  }
  if constexpr (quantizes_heads_of(kHeadDim)) {
    if (args.out_fp8.present()) {
      return store_fp8(args.out_fp8, args.out.cols, row, column, results.values);
    }
  }
  *reinterpret_cast<Elements*>(static_cast<T*>(args.out.data) + int64_t{row} * args.out.cols +
                               column) = results;
}

}  // namespace

void launch_attention_fold(CudaDevice& device, const AttentionPlan& plan) {
  const AttentionArgs& args = plan.args;
  const dim3 grid(args.out.cols / warp_columns(args.kv.head_dim), args.batch.rows);
  with_head_type(args.kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
    launch(device, fold_kernel<T, kHeadDim>, {.grid = grid, .block = kWarpSize, .uses_pdl = true},
           plan);
  });
}

}  // namespace outrider
