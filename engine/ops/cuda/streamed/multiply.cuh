#pragma once

// The warps that multiply and store. A sum is one chain of dependent instructions. Hopper's wgmma
// gets through it sooner than mma.sync, but takes longer to start. Both give the same bits.

#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/gemm/wgmma.cuh"
#include "engine/ops/cuda/streamed/strip.cuh"

namespace outrider {

// A warp's operands for 16 outputs and kGroups groups of 8 rows, from one panel.
template <int kGroups>
struct Fragments {
  static constexpr int kSteps = kPanelChunks / 2;

  uint32_t weights[kSteps][4] = {};
  uint32_t inputs[kGroups][kSteps / 2][4] = {};

  __device__ void load(uint32_t weight_rows, uint32_t in_rows) {
    const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      load_matrices(weights[step],
                    weight_rows + swizzled<kPanelChunks>(lane % 16, 2 * step + lane / 16));
#pragma unroll
      for (int group = 0; group < kGroups && step % 2 == 0; ++group) {
        const uint32_t rows = in_rows + swizzled<kPanelChunks>(8 * group, 0);
        load_matrices(inputs[group][step / 2],
                      rows + swizzled<kPanelChunks>(lane % 8, 2 * step + lane / 8));
      }
    }
  }

  template <class T>
  __device__ void add_to(float (&sums)[kGroups][4]) const {
#pragma unroll
    for (int i = 0; i < kSteps * kGroups; ++i) {
      const int step = i / kGroups;
      const uint32_t* pair = &inputs[i % kGroups][step / 2][step % 2 * 2];
      multiply_add<T>(sums[i % kGroups], weights[step], pair[0], pair[1]);
    }
  }
};

template <class T, int kGroups>
__device__ void store_glus(const float (&sums)[kGroups][4], const LinearArgs& args, int first_row,
                           int first_output) {
  const int lane = threadIdx.x % kWarpSize;
  const int output = first_output + lane / 4;
#pragma unroll
  for (int i = 0; i < 2 * kGroups; ++i) {
    const int row = first_row + i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (row >= args.out.rows || output >= args.out.cols) continue;
    const float2 pair = unpack_pair<T>(pack_pair<T>(sums[i / 2][i % 2], sums[i / 2][2 + i % 2]));
    static_cast<T*>(args.out.data)[int64_t{row} * args.out.cols + output] =
        static_cast<T>(glu_of(pair.x, pair.y, args.gating));
  }
}

// `output` and `row` are the warp's first, within the block.
template <class T, int kGroups, class Shape>
__device__ void store_sums(const float (&sums)[kGroups][4], const LinearArgs& args,
                           const Strip<Shape>& strip, int output, int row) {
  const int first_output = blockIdx.x * strip.outputs + output;
  if (strip.is_gated)
    return store_glus<T>(sums, args, blockIdx.y * Shape::kRows + row, first_output / 2);
  store_transposed_sums<T>(sums, args.out, blockIdx.y * Shape::kRows + row, first_output);
}

template <class T, class Shape>
__device__ void multiply_by_warps(const LinearArgs& args, StripRing<Shape> ring, int warp) {
  constexpr int kWarpsToAnOutput = ceil_div(Shape::kRows, kWarpRows);
  const int output = warp / kWarpsToAnOutput * kWarpOutputs;
  const int row = warp % kWarpsToAnOutput * kWarpRows;
  constexpr int kGroups = Shape::kRows / kWarpsToAnOutput / 8;
  float sums[kGroups][4] = {};
  Fragments<kGroups> fragments;  // loaded a panel ahead, so that the chain never waits for them
  for (int column = 0; column < args.in.cols; column += Shape::kTileInputs, ring.advance()) {
    ring.barriers().filled.await_phase(ring.lap);
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      const int offset = panel * ring.strip.panel_bytes();
      fragments.template add_to<T>(sums);
      fragments.load(ring.weights(output) + offset, ring.inputs(row) + offset);
    }
    ring.barriers().drained.arrive();
  }
  fragments.template add_to<T>(sums);
  store_sums<T>(sums, args, ring.strip, output, row);
}

template <class T, class Shape>
__device__ void multiply_by_warpgroup(const LinearArgs& args, StripRing<Shape> ring, int warp) {
  float sums[Shape::kRows / 8][4] = {};
  pin(sums);
  const uint32_t panel_bytes = uniform(ring.strip.panel_bytes());
  const uint32_t weight_bytes = uniform(ring.strip.outputs * kPanelRowBytes);
  const uint64_t first_panel = describe_operand(ring.memory, 0);
  uint64_t panel = first_panel;
  // Waiting for a stage takes nearly as long as multiplying it, so it takes all that are there.
  for (int left = ceil_div(args.in.cols, Shape::kTileInputs); left > 0;) {
    ring.barriers().filled.await_phase(ring.lap);
    const int filled = ring.count_filled();
    publish_to_warpgroups();
    int previous = 0;
#pragma unroll 1
    for (int i = 0; i < filled; ++i, ring.advance()) {
      open_wgmmas();
#pragma unroll
      for (int count = 0; count < Shape::kPanels; ++count, panel = moved_on(panel, panel_bytes)) {
        const uint64_t inputs = moved_on(panel, weight_bytes);
#pragma unroll
        for (int offset = 0; offset < kPanelRowBytes; offset += kWgmmaBytes)
          start_wgmma<T>(sums, moved_on(panel, offset), moved_on(inputs, offset), true);
      }
      if (ring.stage + 1 == ring.strip.stages) panel = first_panel;
      commit_wgmmas();
      await_wgmmas<1>();
      if (i > 0) ring.all_barriers[previous].drained.arrive();
      previous = ring.stage;
    }
    await_wgmmas<0>();
    ring.all_barriers[previous].drained.arrive();
    left -= filled;
  }
  pin(sums);
  const int output = warp * kWarpOutputs;
  if (output < ring.strip.outputs) store_sums<T>(sums, args, ring.strip, output, 0);
}

}  // namespace outrider
