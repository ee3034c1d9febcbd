#pragma once

// The warps that feed the ring. Those with the weight do not wait for earlier kernels. Others have
// the inputs, because a thread can only signal that all its copies are done: the first stage would
// wait for the weights of the last.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/box_copy.cuh"
#include "engine/ops/cuda/streamed/read_pace.cuh"
#include "engine/ops/cuda/streamed/strip.cuh"

namespace outrider {

// A thread's part in copying some rows of a matrix, kChunks chunks of each at a time. What lies
// outside the matrix arrives as zeros.
template <int kChunks>
class RowCopier {
 public:
  // With a `width`, every other group of 8 rows comes from that much further on.
  __device__ RowCopier(const Matrix& matrix, int first_row, int panel_bytes, CachePolicy policy,
                       int width = 0)
      : source_(static_cast<const uint16_t*>(matrix.data) +
                static_cast<size_t>(first_row + row()) * matrix.cols + chunk() * kColumnUnit),
        place_(chunk() / kPanelChunks * panel_bytes + row() * kPanelRowBytes +
               chunk() % kPanelChunks * kChunkBytes),
        turn_stride_(kTurnRows * matrix.cols),
        to_odd_group_(width > 0 ? int64_t{width - 8} * matrix.cols : 0),
        to_even_group_(int64_t{-width} * matrix.cols),
        real_rows_((width > 0 ? 2 * (width - first_row) : matrix.rows - first_row) - row()),
        real_columns_(matrix.cols - chunk() * kColumnUnit),
        policy_(policy) {}

  // `rows` is a multiple of 8.
  __device__ void copy(uint32_t tile, int rows, int column) const {
    const uint16_t* source = source_ + column;
    const int real_rows = column < real_columns_ ? real_rows_ : 0;
#pragma unroll 2
    for (int group = 0; group < rows; group += 8, tile += 8 * kPanelRowBytes) {
#pragma unroll
      for (int turn = 0; turn < 8; turn += kTurnRows, source += turn_stride_) {
        copy_chunk(tile + place_ + turn * kPanelRowBytes, twist_of<kPanelChunks>(turn + row()),
                   source, group + turn < real_rows, policy_);
      }
      source += group % 16 == 0 ? to_odd_group_ : to_even_group_;
    }
  }

 private:
  static constexpr int kTurnRows = kCopyThreads / kChunks;

  __device__ static int row() { return threadIdx.x / kChunks % kTurnRows; }
  __device__ static int chunk() { return threadIdx.x % kChunks; }

  const uint16_t* source_;
  int place_;  // in a stage
  int turn_stride_;
  int64_t to_odd_group_;
  int64_t to_even_group_;
  int real_rows_;
  int real_columns_;
  CachePolicy policy_;
};

// Calls copy(ring, first column) for each stage, once it is free.
template <class Shape, class Copy>
__device__ void feed_ring(StripRing<Shape> ring, int columns, const Copy& copy) {
  for (int column = 0; column < columns; column += Shape::kTileInputs, ring.advance()) {
    if (ring.lap > 0) ring.barriers().drained.await_phase(ring.lap - 1);
    copy(ring, column);
  }
}

template <class Shape>
__device__ void copy_inputs(const LinearArgs& args, const StripRing<Shape>& start) {
  const RowCopier<Shape::kChunks> inputs(args.in, blockIdx.y * Shape::kRows,
                                         start.strip.panel_bytes(), CachePolicy::read_again());
  if (start.strip.pairing != Pairing::kFollows) await_inputs();
  feed_ring(start, args.in.cols, [&](const StripRing<Shape>& ring, int column) {
    inputs.copy(ring.inputs(0), Shape::kRows, column);
    ring.barriers().filled.arrive_after_copies();
  });
}

// The first lap is spread over the end of fill_cycles, when the GEMM before has read most of its
// own weight. A block that starts late hurries once the inputs are ready.
template <class Shape>
__device__ void copy_weights(const LinearArgs& args, const StripRing<Shape>& start,
                             PhaseBarrier& inputs_ready) {
  const Strip<Shape> strip = start.strip;
  const RowCopier<Shape::kChunks> weights(
      args.weight.matrix(), blockIdx.x * strip.outputs / (strip.is_gated ? 2 : 1),
      strip.panel_bytes(), CachePolicy::read_once(), strip.is_gated ? args.out.cols : 0);
  ReadPace pace(strip.fill_cycles * 6 / 10, strip.fill_cycles * 4 / 10 / strip.stages,
                inputs_ready);
  feed_ring(start, args.in.cols, [&](const StripRing<Shape>& ring, int column) {
    if (ring.lap == 0 && strip.fill_cycles > 0) pace.await_turn();
    weights.copy(ring.weights(0), strip.outputs, column);
    ring.barriers().filled.arrive_after_copies();
  });
}

// For wgmma, one thread has the copy engine bring the weight.
template <class Shape>
__device__ void load_weights(const CUtensorMap& weight, int inputs, const StripRing<Shape>& start) {
  const Strip<Shape> strip = start.strip;
  const int first_row = blockIdx.x * strip.outputs;
  feed_ring(start, inputs, [&](const StripRing<Shape>& ring, int column) {
    arrive_expecting(ring.barriers().filled, Shape::kPanels * strip.outputs * kPanelRowBytes);
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      load_box(ring.weights(0) + panel * strip.panel_bytes(),
               {weight, first_row, column + panel * kBoxColumns}, ring.barriers().filled,
               CachePolicy::read_once());
    }
  });
}

}  // namespace outrider
