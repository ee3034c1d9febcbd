#pragma once

// The main loops of the warpgroups.
//
// There is no split-K, and every tiling does the same arithmetic for an output:
// - In 16 bits, one chain of wgmma along the inputs.
// - In FP8, wgmma adds with fewer bits than float32 has. So each run of 128 inputs is summed from
//   zero, and the runs are folded in order: sum = fma(run's sum, row's scale * block's scale, sum).

#include "engine/ops/cuda/gemm/epilogue.cuh"
#include "engine/ops/cuda/gemm/relay.cuh"

namespace outrider {

// The operands of a stage's wgmmas, for one warpgroup.
template <class Shape>
class StageOperands {
 public:
  __device__ StageOperands(const GemmRing<Shape>& ring, int warpgroup)
      : inputs_(describe_operand(ring.inputs(0) + warpgroup * kWarpgroupRows * kRunBytes, 0)),
        weights_(describe_operand(ring.weights(0, 0), 0)),
        run_bytes_(ring.stage_rows() * kRunBytes) {}

  __device__ uint64_t inputs(int run, int offset) const {
    return moved_on(inputs_, run * run_bytes_ + offset);
  }
  __device__ uint64_t weights(int run, int panel, int offset) const {
    return moved_on(weights_, (panel * Shape::kRuns + run) * Shape::kPanelBytes + offset);
  }

 private:
  uint64_t inputs_;
  uint64_t weights_;
  int run_bytes_;
};

template <class Shape>
__device__ void multiply_16bit(typename Shape::Sums& sums, GemmRing<Shape>& ring, int warpgroup) {
  constexpr bool kSwaps = Shape::kSwappedRows > 0;
  PhaseBarrier* previous = nullptr;
#pragma unroll
  for (auto& panel : sums) pin(panel);
  for (int first = 0; first < ring.plan.runs; first += Shape::kRuns, ring.advance()) {
    const StageOperands<Shape> operands(ring, warpgroup);
    ring.filled().await_phase(ring.lap);
    open_wgmmas();
#pragma unroll
    for (int step = 0; step < Shape::kRuns * kRunBytes; step += kWgmmaBytes) {
      const int run = step / kRunBytes;
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        const uint64_t a = operands.inputs(run, step % kRunBytes);
        const uint64_t b = operands.weights(run, panel, step % kRunBytes);
        start_wgmma<typename Shape::Element>(sums[panel], kSwaps ? b : a, kSwaps ? a : b, true);
      }
    }
    commit_wgmmas();
    await_wgmmas<1>();
    if (first > 0) ring.release(*previous);
    previous = &ring.drained();
  }
  await_wgmmas<0>();
#pragma unroll
  for (auto& panel : sums) pin(panel);
  ring.release(*previous);
}

// The scales of a tile's blocks of weights. Lane i holds those of run i, for 32 runs at a time.
// They come from far, so each 32 are asked for while those before them are in use.
template <class Shape>
class BlockScales {
 public:
  __device__ BlockScales(const GemmPlan& plan, const Tile& tile) : plan_(plan) {
    const Weight& weight = plan.gemm.weight;
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      next_[panel] = 1;
      const int row = min(weight.rows - 1, tile.weight_row + panel * plan.panel_distance);
      offsets_[panel] = row / weight.block_rows * plan.runs;
    }
    if (Shape::kFp8) load_next(0);
  }

  __device__ void refresh(int run) {
    if (run < next_run_) return;
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) held_[panel] = next_[panel];
    next_run_ += kWarpSize;
    load_next(next_run_);
  }

  __device__ float of(int run, int panel) const {
    return __shfl_sync(kAllLanes, held_[panel], run);
  }

 private:
  __device__ void load_next(int first_run) {
    const Weight& weight = plan_.gemm.weight;
    if (weight.block_rows == 1 || first_run >= plan_.runs) return;
    const int own_run = min(first_run + static_cast<int>(threadIdx.x % kWarpSize), plan_.runs - 1);
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      asm volatile("ld.global.nc.f32 %0, [%1];"
                   : "=f"(next_[panel])
                   : "l"(weight.scales + offsets_[panel] + own_run));
    }
  }

  const GemmPlan& plan_;
  int offsets_[Shape::kPanels];
  int next_run_ = 0;  // the first of next_
  float held_[Shape::kPanels] = {};
  float next_[Shape::kPanels];
};

__device__ inline float load_shared_float(uint32_t address) {
  float value;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(address) : "memory");
  return value;
}

__device__ inline float2 load_shared_floats(uint32_t address) {
  float2 values;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
               : "=f"(values.x), "=f"(values.y)
               : "r"(address)
               : "memory");
  return values;
}

// A stage is multiplied in turns of 128 outputs, which is what there are registers for.
template <class Shape>
__device__ void multiply_fp8(typename Shape::Sums& sums, GemmRing<Shape>& ring,
                             BlockScales<Shape>& block_scales, int warpgroup) {
  constexpr int kPanels = Shape::kPanels;
  constexpr int kParts = 128 / Shape::kPanel;  // in a turn; a part is one run of one panel
  float parts[kParts][Shape::kPanel / 8][4] = {};
  for (int first = 0; first < ring.plan.runs; first += Shape::kRuns, ring.advance()) {
    block_scales.refresh(first);
    const StageOperands<Shape> operands(ring, warpgroup);
    ring.filled().await_phase(ring.lap);
    float row_scales[Shape::kRuns][2];
#pragma unroll
    for (int turn = 0; turn < Shape::kRuns * kPanels; turn += kParts) {
#pragma unroll
      for (auto& part : parts) pin(part);
      open_wgmmas();
#pragma unroll
      for (int i = 0; i < kParts * kRunBytes / kWgmmaBytes; ++i) {
        const int part = turn + i % kParts;
        const int offset = i / kParts * kWgmmaBytes;
        start_wgmma<Fp8>(parts[i % kParts], operands.inputs(part / kPanels, offset),
                         operands.weights(part / kPanels, part % kPanels, offset), offset > 0);
      }
      commit_wgmmas();
      uint32_t digest = 0;
#pragma unroll
      for (int i = 0; i < 2 * Shape::kRuns && turn == 0; ++i) {
        row_scales[i / 2][i % 2] =
            load_shared_float(ring.scales(i / 2) + (own_row() + i % 2 * 8) * sizeof(float));
        digest ^= __float_as_uint(row_scales[i / 2][i % 2]);
      }
      float scales[kParts][2];
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const int run = (turn + i) / kPanels;
        const float block_scale = block_scales.of(first + run, (turn + i) % kPanels);
        scales[i][0] = row_scales[run][0] * block_scale;
        scales[i][1] = row_scales[run][1] * block_scale;
      }
      if (turn == 0) ring.await_scales(digest);
      await_wgmmas<0>();
#pragma unroll
      for (auto& part : parts) pin(part);
      if (turn + kParts == Shape::kRuns * kPanels) ring.release(ring.drained());
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        if (Shape::kRuns > 1 && first + (turn + i) / kPanels >= ring.plan.runs) break;
#pragma unroll
        for (int j = 0; j < Shape::kPanel / 2; ++j) {
          float& sum = sums[(turn + i) % kPanels][j / 4][j % 4];
          sum = fmaf(parts[i][j / 4][j % 4], scales[i][j % 4 / 2], sum);
        }
      }
    }
  }
}

// The same arithmetic with the operands changed round: the weights are the wgmma's 64 rows, and the
// few input rows its columns. A lone warp is slow to issue instructions, and this has far fewer.
template <class Shape>
__device__ void multiply_fp8_swapped(typename Shape::Sums& sums, GemmRing<Shape>& ring,
                                     BlockScales<Shape>& block_scales, const Relay<Shape>& relay) {
  constexpr int kRuns = Shape::kRuns;
  constexpr int kParts = kRuns * Shape::kPanels;
  constexpr int kOctets = Shape::kRows / 8;
  float parts[kParts][kOctets][4] = {};
  for (int first = relay.first(ring); first < ring.plan.runs; first = relay.next(ring, first)) {
    block_scales.refresh(first);
    const StageOperands<Shape> operands(ring, 0);
    ring.filled().await_phase(ring.lap);
#pragma unroll
    for (auto& part : parts) pin(part);
    open_wgmmas();
#pragma unroll
    for (int i = 0; i < kParts * kRunBytes / kWgmmaBytes; ++i) {
      const int part = i % kParts;
      const int offset = i / kParts * kWgmmaBytes;
      start_wgmma<Fp8>(parts[part], operands.weights(part % kRuns, part / kRuns, offset),
                       operands.inputs(part % kRuns, offset), offset > 0);
    }
    commit_wgmmas();
    float scales[kParts][kOctets][2];
    uint32_t digest = 0;
#pragma unroll
    for (int i = 0; i < kRuns * kOctets; ++i) {
      const int run = i / kOctets;
      const float2 row_scales = load_shared_floats(
          ring.scales(run) + (i % kOctets * 8 + 2 * place_in_quad()) * sizeof(float));
      digest ^= __float_as_uint(row_scales.x);
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        const float block_scale = block_scales.of(first + run, panel);
        scales[panel * kRuns + run][i % kOctets][0] = row_scales.x * block_scale;
        scales[panel * kRuns + run][i % kOctets][1] = row_scales.y * block_scale;
      }
    }
    ring.await_scales(digest);
    await_wgmmas<0>();
#pragma unroll
    for (auto& part : parts) pin(part);
    ring.release(ring.drained());
    relay.take(sums, first);
#pragma unroll
    for (int i = 0; i < kParts * kOctets * 4; ++i) {
      const int part = i / (4 * kOctets);
      const int octet = i / 4 % kOctets;
      float& sum = sums[part / kRuns][octet][i % 4];
      if (part % kRuns > 0 && first + part % kRuns >= ring.plan.runs) continue;
      sum = fmaf(parts[part][octet][i % 4], scales[part][octet][i % 2], sum);
    }
    relay.pass(sums, first);
  }
}

}  // namespace outrider
