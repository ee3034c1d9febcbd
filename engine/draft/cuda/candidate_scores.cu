#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/draft/candidate_scores.h"

namespace outrider {
namespace {

constexpr int kScoreWarps = 16;

// A thread block takes a row, and a warp a candidate.
template <class T>
__global__ void __launch_bounds__(kScoreWarps* kWarpSize)
    score_candidates_kernel(CandidateScoreArgs args) {
  constexpr int kRun = Pack<T>::kSize;
  release_successor();
  await_inputs();
  const int64_t row = blockIdx.x;
  if (args.slot[row] == kNoSlot) return;
  const int packs = args.projected.cols / kRun;
  const auto* predecessor =
      static_cast<const Pack<T>*>(args.predecessors.data) + int64_t{args.previous[row]} * packs;
  const float* projected = static_cast<const float*>(args.projected.data) + row * packs * kRun;
  float* scores = static_cast<float*>(args.scores.data) + row * args.scores.cols;
  int32_t* written = args.written + row * args.top_k;
  for (int i = threadIdx.x; i < args.top_k; i += blockDim.x) scores[written[i]] = -INFINITY;
  __syncthreads();

  const int lane = threadIdx.x % kWarpSize;
  for (int i = threadIdx.x / kWarpSize; i < args.top_k; i += kScoreWarps) {
    const TokenLogit candidate = args.candidates[row * args.top_k + i];
    if (!args.shard.contains(candidate.id)) continue;
    const int column = candidate.id - args.shard.begin;
    const auto* successor =
        static_cast<const Pack<T>*>(args.successors.data) + int64_t{column} * packs;
    float sum = 0;
    for (int pack = lane; pack < packs; pack += kWarpSize) {
      const Pack<T> before = predecessor[pack];
      const Pack<T> after = successor[pack];
#pragma unroll
      for (int r = 0; r < kRun; ++r) {
        sum += before.get(r) * projected[pack * kRun + r] * after.get(r);
      }
    }
    sum = warp_sum(sum);
    if (lane != 0) continue;
    scores[column] = args.logit(candidate.logit) + sum;
    written[i] = column;
  }
}

}  // namespace

void cuda_score_candidates(Device& device, const CandidateScoreArgs& args) {
  with_element_type(args.successors.dtype, [&]<class T>(T) {
    launch(as_cuda(device), score_candidates_kernel<T>,
           {.grid = args.scores.rows, .block = kScoreWarps * kWarpSize, .uses_pdl = true}, args);
  });
}

}  // namespace outrider
