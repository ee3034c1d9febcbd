#include <algorithm>

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"

namespace outrider {
namespace {

constexpr int kMaxThreads = 512;

struct alignas(16) FloatPack {
  float values[kColumnUnit];
};

// The tree depends on the block's size, which depends on the row's width alone.
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kMaxThreads / kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = warp_sum(value);
  if (lane == 0) warp_sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / kWarpSize ? warp_sums[lane] : 0.0F);
}

// A block makes one row of the output. A thread keeps its share of the sum in registers.
template <class T, int kPacksPerThread>
__global__ void __launch_bounds__(kMaxThreads) add_norm_kernel(AddNormArgs args) {
  release_successor();
  const int packs = args.width() / kColumnUnit;
  const bool norms = args.weight.data != nullptr;
  const auto index = [](int turn) { return static_cast<int>(turn * blockDim.x + threadIdx.x); };
  Pack<T> weights[kPacksPerThread];
  for (int turn = 0; turn < kPacksPerThread; ++turn) {
    if (!norms || index(turn) >= packs) continue;
    weights[turn] = static_cast<Pack<T>*>(args.weight.data)[index(turn)];
  }
  await_inputs();

  const int64_t row = args.select != nullptr ? args.select[blockIdx.x] : int64_t{blockIdx.x};
  const auto* branch = static_cast<const Pack<T>*>(args.branch.data) + row * packs;
  auto* residual = static_cast<FloatPack*>(args.residual.data) + row * packs;
  FloatPack sums[kPacksPerThread] = {};
  float squares = 0;
  for (int turn = 0; turn < kPacksPerThread; ++turn) {
    if (index(turn) >= packs || row < 0) continue;
    Pack<T> addend = {};
    if (args.branch.data != nullptr) addend = branch[index(turn)];
    if (args.reads_residual()) sums[turn] = residual[index(turn)];
    for (int i = 0; i < kColumnUnit; ++i) {
      sums[turn].values[i] += addend.get(i);
      squares = fmaf(sums[turn].values[i], sums[turn].values[i], squares);
    }
    if (args.writes_residual()) residual[index(turn)] = sums[turn];
  }

  const float scale = rsqrtf(block_sum(squares) / args.width() + args.epsilon);
  auto* out = static_cast<Pack<T>*>(args.out.data) +
              (size_t{blockIdx.x} * args.out.cols + args.out_column) / kColumnUnit;
  for (int turn = 0; turn < kPacksPerThread; ++turn) {
    if (index(turn) >= packs) continue;
    Pack<T> result;
    for (int i = 0; i < kColumnUnit; ++i) {
      const float sum = sums[turn].values[i];
      result.set(i, norms && row >= 0 ? sum * scale * weights[turn].get(i) : sum);
    }
    out[index(turn)] = result;
  }
}

}  // namespace

void launch_add_norm(CudaDevice& device, const AddNormArgs& args) {
  constexpr int kMaxPacksPerThread = 4;
  static_assert(kMaxThreads * kMaxPacksPerThread * kColumnUnit == kMaxCudaHiddenSize);
  ensure(args.width() <= kMaxCudaHiddenSize, "a row is too wide to norm: ", args.width());
  const int packs = args.width() / kColumnUnit;
  const int threads = std::min(kMaxThreads, round_up(packs, kWarpSize));
  with_element_type(args.out.dtype, [&]<class T>(T) {
    launch(device,
           packs <= threads ? add_norm_kernel<T, 1> : add_norm_kernel<T, kMaxPacksPerThread>,
           {.grid = args.out.rows, .block = threads, .starts_early = true}, args);
  });
}

}  // namespace outrider
