#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "sampling/scan.h"

namespace outrider {
namespace {

// Eight lanes share a group: each has four loads in flight, and a reduction takes three shuffles.
constexpr int kLanesPerGroup = 8;
constexpr int kQuadsPerLane = kQuadsPerGroup / kLanesPerGroup;
constexpr int kThreads = 256;
constexpr int kGroupsPerBlock = kThreads / kLanesPerGroup;

__device__ void read_lane(const Source& source, int group, int lane, Quad (&quads)[kQuadsPerLane]) {
  const auto place = [&](int q) { return q * kLanesPerGroup + lane; };
  const auto first = [&](int q) { return group * kGroupSize + place(q) * kQuadSize; };
  if (const Quad* whole = source.quads(group * kGroupSize, kGroupSize)) {
#pragma unroll
    for (int q = 0; q < kQuadsPerLane; ++q) quads[q] = whole[place(q)];
  } else {
#pragma unroll
    for (int q = 0; q < kQuadsPerLane; ++q) quads[q] = source.fetch(first(q));
  }
  if (!source.changes_logits()) return;
#pragma unroll
  for (int q = 0; q < kQuadsPerLane; ++q) quads[q] = source.finish(first(q), quads[q]);
}

__global__ void __launch_bounds__(kThreads) scan_kernel(Batch batch, int blocks_per_row) {
  release_successor();
  await_inputs();
  const int index = blockIdx.x / blocks_per_row;
  const Row& row = batch.rows[index];
  if (!row.open) return;
  const int group = batch.groups.begin + blockIdx.x % blocks_per_row * kGroupsPerBlock +
                    threadIdx.x / kLanesPerGroup;
  const int lane = threadIdx.x % kLanesPerGroup;
  const float scale = row.controls.scale;
  Quad quads[kQuadsPerLane];
  read_lane(row.source, group, lane, quads);

  Summary summary;
#pragma unroll
  for (const Quad& quad : quads) {
    for (const float logit : quad.values) summary.peak = fmaxf(summary.peak, logit);
  }
  for (int distance = kLanesPerGroup / 2; distance > 0; distance /= 2) {
    summary.peak = fmaxf(summary.peak, __shfl_xor_sync(kAllLanes, summary.peak, distance));
  }
#pragma unroll
  for (const Quad& quad : quads) {
    for (const float logit : quad.values) summary.mass += weight_of(logit, summary.origin(), scale);
  }
  for (int distance = kLanesPerGroup / 2; distance > 0; distance /= 2) {
    summary.mass += __shfl_xor_sync(kAllLanes, summary.mass, distance);
  }
  if (lane == 0 && group < batch.groups.end) batch.summaries_of(index)[group] = summary;
}

}  // namespace

void cuda_scan(Device& device, const Batch& batch) {
  const int blocks_per_row = ceil_div(batch.groups.size(), kGroupsPerBlock);
  launch(as_cuda(device), scan_kernel,
         {.grid = batch.count * blocks_per_row, .block = kThreads, .starts_early = true}, batch,
         blocks_per_row);
}

}  // namespace outrider
