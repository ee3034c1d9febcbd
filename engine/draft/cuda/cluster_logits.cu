#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/draft/cluster_logits.h"
#include "engine/ops/routing.h"

namespace outrider {
namespace {

constexpr int kClusterWarps = 8;
constexpr int kClusterThreads = kClusterWarps * kWarpSize;

// Grid: (rows, blocks along a row). A warp counts the clusters that rank above its own.
__global__ void __launch_bounds__(kClusterThreads) choose_clusters_kernel(ClusterLogitArgs args) {
  release_successor();
  await_inputs();
  const int clusters = args.scores.cols;
  const int own = blockIdx.y * kClusterWarps + threadIdx.x / kWarpSize;
  if (own >= clusters) return;
  const int64_t first = int64_t{blockIdx.x} * clusters;
  const float* scores = static_cast<const float*>(args.scores.data) + first;
  const uint32_t own_key = score_key(scores[own]);
  int above = 0;
#pragma unroll 16
  for (int other = threadIdx.x % kWarpSize; other < clusters; other += kWarpSize) {
    const uint32_t key = score_key(scores[other]);
    above += key > own_key || (key == own_key && other < own);
  }
  above = __reduce_add_sync(kAllLanes, above);
  if (threadIdx.x % kWarpSize == 0) args.is_chosen[first + own] = above < args.top_k;
}

// The same grid. A lane has a token, and its warp multiplies the chosen ones in turn.
template <class T>
__global__ void __launch_bounds__(kClusterThreads) cluster_logits_kernel(ClusterLogitArgs args) {
  release_successor();
  const int64_t row = blockIdx.x;
  const int lane = threadIdx.x % kWarpSize;
  const int token = blockIdx.y * kClusterThreads + threadIdx.x;
  const bool exists = token < args.head.rows;
  const int cluster = exists ? args.cluster_of[token] : 0;
  await_inputs();
  const int packs = args.head.cols / Pack<T>::kSize;
  const auto* state = static_cast<const Pack<T>*>(args.states.data) + row * packs;
  float logit = -INFINITY;
  for (unsigned left = __ballot_sync(
           kAllLanes, exists && args.is_chosen[row * args.scores.cols + cluster] != 0);
       left != 0; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const auto* weights =
        static_cast<const Pack<T>*>(args.head.data) + int64_t{token - lane + owner} * packs;
    float sum = 0;
    for (int pack = lane; pack < packs; pack += kWarpSize) {
      const Pack<T> a = state[pack];
      const Pack<T> b = weights[pack];
      for (int i = 0; i < Pack<T>::kSize; ++i) sum = fmaf(a.get(i), b.get(i), sum);
    }
    sum = warp_sum(sum);
    if (lane == owner) logit = sum;
  }
  if (exists) static_cast<float*>(args.out.data)[row * args.out.cols + token] = logit;
}

}  // namespace

void cuda_cluster_logits(Device& device, const ClusterLogitArgs& args) {
  const auto shape = [&](int blocks) {
    return LaunchShape{
        .grid = dim3(args.out.rows, blocks), .block = kClusterThreads, .uses_pdl = true};
  };
  launch(as_cuda(device), choose_clusters_kernel, shape(ceil_div(args.scores.cols, kClusterWarps)),
         args);
  with_element_type(args.head.dtype, [&]<class T>(T) {
    launch(as_cuda(device), cluster_logits_kernel<T>,
           shape(ceil_div(args.head.rows, kClusterThreads)), args);
  });
}

}  // namespace outrider
