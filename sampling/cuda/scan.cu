#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "sampling/scan.h"
#include "sampling/thread_block.h"

namespace outrider {
namespace {

// Eight lanes share a group: each has four loads in flight, and a reduction takes three shuffles.
constexpr int kLanesPerGroup = 8;
constexpr int kQuadsPerLane = kQuadsPerGroup / kLanesPerGroup;
constexpr int kThreads = 256;
constexpr int kResidentBlocks = 5;
constexpr int kGroupsPerBlock = kThreads / kLanesPerGroup;

// One lane's tokens of a group.
class LaneLogits {
 public:
  __device__ LaneLogits(const Source& source, int group) : first_(group * kGroupSize) {
    if (const Quad* whole = source.quads(first_, kGroupSize)) {
#pragma unroll
      for (int q = 0; q < kQuadsPerLane; ++q) quads_[q] = whole[q * kLanesPerGroup + lane()];
    } else {
#pragma unroll
      for (int q = 0; q < kQuadsPerLane; ++q) quads_[q] = source.fetch(first_ + place(q));
    }
  }

  __device__ static int lane() { return threadIdx.x % kLanesPerGroup; }

  __device__ void finish(const Source& source) {
#pragma unroll
    for (int q = 0; q < kQuadsPerLane; ++q) quads_[q] = source.finish(first_ + place(q), quads_[q]);
  }

  // Combines term(logit, place in the group) over the whole group, in a fixed order.
  template <class Term, class Combine>
  __device__ auto reduce(const Term& term, Combine combine) const {
    auto value = term(quads_[0][0], place(0));
#pragma unroll
    for (int i = 1; i < kQuadsPerLane * kQuadSize; ++i) {
      const int q = i / kQuadSize;
      value = combine(value, term(quads_[q][i % kQuadSize], place(q) + i % kQuadSize));
    }
    for (int distance = kLanesPerGroup / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

 private:
  __device__ static int place(int q) { return (q * kLanesPerGroup + lane()) * kQuadSize; }

  TokenId first_;
  Quad quads_[kQuadsPerLane];
};

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    scan_kernel(RowBatch batch, int blocks_per_row) {
  const int index = blockIdx.x / blocks_per_row;
  const int first_group = batch.groups.begin + blockIdx.x % blocks_per_row * kGroupsPerBlock;
  const int group = first_group + threadIdx.x / kLanesPerGroup;
  const GroupSummaries summaries = batch.summaries_of(index);
  release_successor();
  await_inputs();
  const Row& row = batch.rows[index];
  if (!row.open) return;
  const float scale = row.controls.scale;
  const bool changes_logits = row.source.changes_logits();
  LaneLogits logits(row.source, min(group, batch.groups.end - 1));

  // While the logits are on their way, the first warp draws the noise of all the block's groups.
  const int drawn = first_group + threadIdx.x;
  const bool draws = threadIdx.x < kGroupsPerBlock && drawn < batch.groups.end;
  GroupSummary noisy;
  if (draws && row.controls.sampled) noisy.note_owner(row, drawn);

  if (changes_logits) logits.finish(row.source);
  LogitSummary summary;
  summary.peak = logits.reduce([](float logit, int) { return logit; },
                               [](float a, float b) { return fmaxf(a, b); });
  summary.peak = fmaxf(summary.peak, -kInfinity);  // where all are NaN
  summary.mass = logits.reduce(
      [&](float logit, int) { return weight_of(logit, summary.origin(), scale); }, Sum{});
  const int peak_place = logits.reduce(
      [&](float logit, int place) { return logit == summary.peak ? place : kGroupSize - 1; },
      Smallest{});
  if (draws) {
    summaries[drawn].owner_logit = noisy.owner_logit;
    summaries[drawn].lift_steps = noisy.lift_steps;
  }
  if (LaneLogits::lane() != 0 || group >= batch.groups.end) return;
  static_cast<LogitSummary&>(summaries[group]) = summary;
  summaries[group].peak_place = peak_place;
}

}  // namespace

void cuda_scan(Device& device, const RowBatch& batch) {
  const int blocks_per_row = ceil_div(batch.groups.size(), kGroupsPerBlock);
  launch(as_cuda(device), scan_kernel,
         {.grid = batch.count * blocks_per_row, .block = kThreads, .uses_pdl = true}, batch,
         blocks_per_row);
}

}  // namespace outrider
