#include <algorithm>

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"
#include "engine/ops/cuda/quantize.cuh"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kMaxThreads = 512;

// A thread's unit: as many values as its widest access to the float32 residual moves.
template <class T>
struct alignas(4 * sizeof(T)) Quad {
  static constexpr int kSize = 4;
  T values[kSize];
};

// A Quad that is only read. It is kept as words, or the compiler would take 16-bit values apart
// right after their load, and so wait for each load before it starts the next.
template <class T>
struct alignas(Quad<T>) LoadedQuad {
  uint32_t words[sizeof(T)];

  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(words[i]);
    } else {
      const float2 pair = unpack_pair<T>(words[i / 2]);
      return i % 2 == 0 ? pair.x : pair.y;
    }
  }
};

// The tree depends on the block's size, which depends on the row's width alone. Each of a
// kernel's sums has a number, and so shared memory of its own.
template <int kNumber>
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kMaxThreads / kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = warp_sum(value);
  if (lane == 0) warp_sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / kWarpSize ? warp_sums[lane] : 0.0F);
}

// Adds the post-normed branch to a thread's share of the residual.
template <class T, int kQuads>
__device__ void add_post_normed(const AddNormArgs& args, const LoadedQuad<T> (&addends)[kQuads],
                                const LoadedQuad<T> (&weights)[kQuads],
                                Quad<float> (&sums)[kQuads]) {
  float squares = 0;
  for (const LoadedQuad<T>& quad : addends) {
    for (int i = 0; i < Quad<T>::kSize; ++i) squares = fmaf(quad[i], quad[i], squares);
  }
  const float scale = rsqrtf(block_sum<1>(squares) / args.width() + args.post_norm.epsilon);
  for (int turn = 0; turn < kQuads; ++turn) {
    for (int i = 0; i < Quad<T>::kSize; ++i) {
      float& sum = sums[turn].values[i];
      sum = fmaf(addends[turn][i] * scale, weights[turn][i], sum) * args.post_norm.sum_scale;
    }
  }
}

// A block makes one row of the output. A thread keeps its share of the sum in registers.
template <class T, class Gain, bool kPostNorms, int kQuadsPerThread>
__global__ void __launch_bounds__(kMaxThreads) add_norm_kernel(AddNormArgs args) {
  constexpr int kSize = Quad<T>::kSize;
  release_successor();
  const int quads = args.width() / kSize;
  const bool norms = args.weight.data != nullptr;
  const auto index = [](int turn) { return static_cast<int>(turn * blockDim.x + threadIdx.x); };
  LoadedQuad<Gain> weights[kQuadsPerThread] = {};
  for (int turn = 0; turn < kQuadsPerThread; ++turn) {
    if (!norms || index(turn) >= quads) continue;
    weights[turn] = static_cast<LoadedQuad<Gain>*>(args.weight.data)[index(turn)];
  }
  [[maybe_unused]] LoadedQuad<T> post_weights[kQuadsPerThread] = {};
  if constexpr (kPostNorms) {
    for (int turn = 0; turn < kQuadsPerThread; ++turn) {
      if (index(turn) >= quads) continue;
      post_weights[turn] = static_cast<LoadedQuad<T>*>(args.post_norm.weight.data)[index(turn)];
    }
  }
  await_inputs();

  const int64_t out_row = blockIdx.x;
  const int64_t row = args.select != nullptr ? args.select[out_row] : out_row;
  const auto* branch = static_cast<const LoadedQuad<T>*>(args.branch.data) + row * quads;
  auto* residual = static_cast<Quad<float>*>(args.residual.data) + row * quads;
  LoadedQuad<T> addends[kQuadsPerThread] = {};
  Quad<float> sums[kQuadsPerThread] = {};
  for (int turn = 0; turn < kQuadsPerThread; ++turn) {
    if (index(turn) >= quads || row < 0) continue;
    addends[turn] = branch[index(turn)];
    if (args.reads_residual()) sums[turn] = residual[index(turn)];
  }
  if constexpr (kPostNorms) add_post_normed(args, addends, post_weights, sums);
  float squares = 0;
  for (int turn = 0; turn < kQuadsPerThread; ++turn) {
    for (int i = 0; i < kSize; ++i) {
      if constexpr (!kPostNorms) {
        sums[turn].values[i] += addends[turn][i] * args.branch_scale;
      }
      squares = fmaf(sums[turn].values[i], sums[turn].values[i], squares);
    }
    if (index(turn) < quads && args.writes_residual()) residual[index(turn)] = sums[turn];
  }

  const float scale = rsqrtf(block_sum<0>(squares) / args.width() + args.epsilon) * args.norm_scale;
  auto* out =
      static_cast<Quad<T>*>(args.out.data) + (out_row * args.out.cols + args.out_column) / kSize;
  for (int turn = 0; turn < kQuadsPerThread; ++turn) {
    const bool real = index(turn) < quads;
    if (!real && !args.out_fp8.present()) continue;
    Quad<T> result;
    for (int i = 0; i < kSize; ++i) {
      const float sum = sums[turn].values[i];
      const float weight = weights[turn][i];
      result.values[i] = static_cast<T>(norms && real && row >= 0 ? sum * scale * weight : sum);
    }
    if (args.out_fp8.present()) {
      store_fp8(args.out_fp8, args.width(), out_row, index(turn) * kSize, result.values);
    }
    if (real && (args.writes_both || !args.out_fp8.present())) out[index(turn)] = result;
  }
}

}  // namespace

void launch_add_norm(CudaDevice& device, const AddNormArgs& args) {
  constexpr int kMaxQuads = 16;
  static_assert(kMaxThreads * kMaxQuads * Quad<float>::kSize == kMaxCudaHiddenSize);
  ensure(args.width() <= kMaxCudaHiddenSize, "a row is too wide to norm: ", args.width());
  const int quads = args.width() / Quad<float>::kSize;
  const int threads = std::min(kMaxThreads, round_up(quads / 2, kWarpSize));
  const auto launch_for = [&]<class T, class Gain, bool kPostNorms>() {
    auto kernel = add_norm_kernel<T, Gain, kPostNorms, kMaxQuads>;
    if (quads <= 8 * threads) kernel = add_norm_kernel<T, Gain, kPostNorms, 8>;
    if (quads <= 3 * threads) kernel = add_norm_kernel<T, Gain, kPostNorms, 3>;
    if (quads <= 2 * threads) kernel = add_norm_kernel<T, Gain, kPostNorms, 2>;
    launch(device, kernel, {.grid = args.out.rows, .block = threads, .uses_pdl = true}, args);
  };
  with_element_type(args.out.dtype, [&]<class T>(T) {
    if (args.post_norm.weight.present()) {
      launch_for.template operator()<T, T, true>();
    } else if (args.weight.present() && args.weight.dtype == DType::kFloat32) {
      launch_for.template operator()<T, float, false>();
    } else {
      launch_for.template operator()<T, T, false>();
    }
  });
}

}  // namespace outrider
