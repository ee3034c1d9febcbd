#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/attention_math.cuh"
#include "engine/ops/cuda/attention_plan.cuh"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

// The greatest of the lanes' values before this lane's, and of `start`.
__device__ float maximum_before(float value, float start) {
  value = __shfl_up_sync(kAllLanes, value, 1);
  if (threadIdx.x % kWarpSize == 0) value = start;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    value = fmaxf(value, __shfl_up_sync(kAllLanes, value, distance));
  }
  return value;
}

// The block's values are whole groups of row blockIdx.y.
__device__ void store_quantized(const Fp8Rows& out, int64_t index, float value) {
  constexpr int kGroupWarps = kFp8Group / kWarpSize;
  __shared__ float all_tops[2][kGroupWarps];
  float* tops = all_tops[threadIdx.x / kFp8Group];
  tops[threadIdx.x / kWarpSize % kGroupWarps] = top_of_lanes<kWarpSize>(fabsf(value));
  __syncthreads();
  const Fp8Scale scale(fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3])));
  out.values[index] = static_cast<uint8_t>(scale.round(value, value));
  if (threadIdx.x % kFp8Group != 0) return;
  scale.store(out, blockIdx.y, (blockIdx.x * blockDim.x + threadIdx.x) / kFp8Group);
}

// Grid: (query heads, rows). A thread folds one element of one query's segments, 32 at a time,
// and each lane works out the weights of one of those.
template <class T, int kHeadDim>
__global__ void __launch_bounds__(kHeadDim, 1) fold_kernel(AttentionPlan plan) {
  constexpr int kStride = partial_floats(kHeadDim);
  release_successor();
  if (!plan.args.batch.settled) await_inputs();
  const int row = blockIdx.y;
  const int position = read_early(plan.args.batch.position + row);
  const int slot = read_early(plan.args.batch.slot + row);
  const int first_segment = segment_of(plan.window_start(row));
  await_inputs();
  if (slot == kNoSlot) return;
  const int64_t query_index = row * plan.query_heads + blockIdx.x;
  const int lane = threadIdx.x % kWarpSize;
  const float* partials = plan.partial(query_index, first_segment);
  const bool has_gates = plan.args.gates.data != nullptr;
  const T gate = has_gates ? plan.gates_of<T>(query_index)[threadIdx.x] : T();
  float maximum = -INFINITY;
  float sum = 0;
  float value = 0;
  for (int left = segment_of(position) + 1 - first_segment; left > 0; left -= kWarpSize) {
    const float2 statistics =
        lane < left ? *reinterpret_cast<const float2*>(partials + lane * kStride + kHeadDim)
                    : float2{-INFINITY, 0};
    float values[kWarpSize];
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      values[i] = i < left ? partials[i * kStride + threadIdx.x] : 0;
    }
    __syncwarp();  // or the compiler saves registers by loading a few at a time
    const Fold own(maximum_before(statistics.x, maximum), statistics.x);
    maximum = __shfl_sync(kAllLanes, own.maximum, kWarpSize - 1);
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      Fold fold = own;
      fold.total_weight = __shfl_sync(kAllLanes, own.total_weight, i);
      fold.segment_weight = __shfl_sync(kAllLanes, own.segment_weight, i);
      sum = fold(sum, __shfl_sync(kAllLanes, statistics.y, i));
      value = fold(value, values[i]);
    }
    partials += kWarpSize * kStride;
  }
  value *= __frcp_rn(sum);
  const auto result = static_cast<T>(has_gates ? value * fast_sigmoid(gate) : value);
  const int64_t index = query_index * kHeadDim + threadIdx.x;
  if (kHeadDim >= kFp8Group && plan.args.out_fp8.present()) {
    return store_quantized(plan.args.out_fp8, index, result);
  }
  static_cast<T*>(plan.args.out.data)[index] = result;
}

}  // namespace

void launch_attention_fold(CudaDevice& device, const AttentionPlan& plan) {
  const dim3 grid(plan.query_heads, plan.args.batch.rows);
  with_head_type(plan.args.kv, [&]<class T, int kHeadDim>(HeadType<T, kHeadDim>) {
    launch(device, fold_kernel<T, kHeadDim>,
           {.grid = grid, .block = kHeadDim, .starts_early = true}, plan);
  });
}

}  // namespace outrider
