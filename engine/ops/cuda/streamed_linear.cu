// A GEMM for a few rows, where reading the weight is the whole cost. Each block streams a strip
// of the weight through a ring of shared-memory stages, and fills that ring while the kernels
// before it are still running. A sum is one chain of dependent instructions that is hardly faster
// than the memory, so the warps that multiply leave the copying to others.

#include <algorithm>

#include "core/cuda/launch.cuh"
#include "core/cuda/shared_memory.h"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kCopyThreads = 128;
constexpr int kMaxThreads = 384;
constexpr int kMinStages = 3;
constexpr int kMaxStages = 16;
constexpr int kMaxWideStages = 8;  // for strips of several warps
// The weight is the tensor cores' 16-row operand.
constexpr int kWarpOutputs = 16;
constexpr int kWarpRows = 16;

// A block makes `outputs` outputs for kRows rows. A stage holds kChunks chunks of each of the
// weight's rows, and then of the inputs'.
template <int kRows, int kChunks>
struct Strip {
  static constexpr int kTileInputs = kChunks * kColumnUnit;
  static constexpr int kRowBytes = kChunks * kChunkBytes;

  int outputs;
  int stages;
  Pairing pairing;
  // The strip's rows are then 8 gates and their 8 ups in turn, so that a lane gets both sums of a
  // GLU.
  bool is_gated;

  OUTRIDER_PORTABLE int stage_bytes() const { return (outputs + kRows) * kRowBytes; }
  OUTRIDER_PORTABLE int multiplying_warps() const {
    return outputs / kWarpOutputs * ceil_div(kRows, kWarpRows);
  }
};

struct StageBarriers {
  PhaseBarrier filled;
  PhaseBarrier drained;
};

// Walks round the ring.
template <int kRows, int kChunks>
struct Cursor {
  Strip<kRows, kChunks> strip;
  uint32_t memory;
  StageBarriers* all_barriers;
  int stage = 0;
  int lap = 0;

  __device__ uint32_t weights(int output) const {
    return memory + stage * strip.stage_bytes() + output * strip.kRowBytes;
  }
  __device__ uint32_t inputs(int row) const { return weights(strip.outputs + row); }
  __device__ StageBarriers& barriers() const { return all_barriers[stage]; }
  __device__ void advance() {
    if (++stage < strip.stages) return;
    stage = 0;
    ++lap;
  }
};

// A thread's part in copying some rows of a matrix, kChunks chunks of each at a time. What lies
// outside the matrix arrives as zeros.
template <int kChunks>
class RowCopier {
 public:
  // With a `width`, every other group of 8 rows comes from that much further on.
  __device__ RowCopier(const Matrix& matrix, int first_row, CachePolicy policy, int width = 0)
      : source_(static_cast<const uint16_t*>(matrix.data) +
                static_cast<size_t>(first_row + row()) * matrix.cols + chunk() * kColumnUnit),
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
    for (int group = 0; group < rows; group += 8, tile += 8 * kChunks * kChunkBytes) {
#pragma unroll
      for (int turn = 0; turn < 8; turn += kTurnRows, source += turn_stride_) {
        copy_chunk(tile + ((turn + row()) * kChunks + chunk()) * kChunkBytes,
                   twist_of<kChunks>(turn + row()), source, group + turn < real_rows, policy_);
      }
      source += group % 16 == 0 ? to_odd_group_ : to_even_group_;
    }
  }

 private:
  static constexpr int kTurnRows = kCopyThreads / kChunks;

  __device__ static int row() { return threadIdx.x / kChunks % kTurnRows; }
  __device__ static int chunk() { return threadIdx.x % kChunks; }

  const uint16_t* source_;
  int turn_stride_;
  int64_t to_odd_group_;
  int64_t to_even_group_;
  int real_rows_;
  int real_columns_;
  CachePolicy policy_;
};

template <int kRows, int kChunks>
__device__ void copy_strip(const LinearArgs& args, Cursor<kRows, kChunks> ring) {
  const Strip<kRows, kChunks> strip = ring.strip;
  const RowCopier<kChunks> weights(args.weight.matrix(),
                                   blockIdx.x * strip.outputs / (strip.is_gated ? 2 : 1),
                                   CachePolicy::read_once(), strip.is_gated ? args.out.cols : 0);
  const RowCopier<kChunks> inputs(args.in, blockIdx.y * kRows, CachePolicy::read_again());
  for (auto early = ring; early.lap == 0; early.advance()) {
    weights.copy(early.weights(0), strip.outputs, early.stage * strip.kTileInputs);
  }
  if (strip.pairing != Pairing::kFollows) await_inputs();
  for (int column = 0; column < args.in.cols; column += strip.kTileInputs, ring.advance()) {
    if (ring.lap > 0) {
      ring.barriers().drained.await_phase(ring.lap - 1);
      weights.copy(ring.weights(0), strip.outputs, column);
    }
    inputs.copy(ring.inputs(0), kRows, column);
    ring.barriers().filled.arrive_after_copies();
  }
  commit_copies();
  await_copies<0>();
}

// A warp's operands for 16 outputs and kGroups groups of 8 rows, over a run of the inputs.
template <int kGroups>
struct Fragments {
  static constexpr int kSteps = 4;
  static constexpr int kRunBytes = 2 * kSteps * kChunkBytes;  // the swizzle repeats after this

  uint32_t weights[kSteps][4] = {};
  uint32_t inputs[kGroups][kSteps / 2][4] = {};

  template <int kChunks>
  __device__ void load(uint32_t weight_run, uint32_t in_run) {
    const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      load_matrices(weights[step], weight_run + swizzled<kChunks>(lane % 16, 2 * step + lane / 16));
#pragma unroll
      for (int group = 0; group < kGroups && step % 2 == 0; ++group) {
        const uint32_t rows = in_run + swizzled<kChunks>(8 * group, 0);
        load_matrices(inputs[group][step / 2],
                      rows + swizzled<kChunks>(lane % 8, 2 * step + lane / 8));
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

template <class T, int kRows, int kChunks>
__device__ void multiply_strip(const LinearArgs& args, Cursor<kRows, kChunks> ring) {
  constexpr int kWarpsToAnOutput = ceil_div(kRows, kWarpRows);
  const int warp = (threadIdx.x - kCopyThreads) / kWarpSize;
  const int output = warp / kWarpsToAnOutput * kWarpOutputs;
  const int row = warp % kWarpsToAnOutput * kWarpRows;
  constexpr int kGroups = kRows / kWarpsToAnOutput / 8;
  float sums[kGroups][4] = {};
  Fragments<kGroups> fragments;  // loaded a run ahead, so that the chain never waits for them
  if (ring.strip.pairing != Pairing::kFollows) await_inputs();
  if (ring.strip.pairing == Pairing::kLeads) release_successor();
  for (int column = 0; column < args.in.cols; column += ring.strip.kTileInputs, ring.advance()) {
    ring.barriers().filled.await_phase(ring.lap);
#pragma unroll
    for (int run = 0; run < ring.strip.kRowBytes; run += fragments.kRunBytes) {
      fragments.template add_to<T>(sums);
      fragments.template load<kChunks>(ring.weights(output) + run, ring.inputs(row) + run);
    }
    ring.barriers().drained.arrive();
  }
  fragments.template add_to<T>(sums);
  const int first_output = blockIdx.x * ring.strip.outputs + output;
  if (ring.strip.is_gated)
    return store_glus<T>(sums, args, blockIdx.y * kRows + row, first_output / 2);
  store_transposed_sums<T>(sums, args.out, blockIdx.y * kRows + row, first_output);
  if (ring.strip.pairing == Pairing::kFollows) await_inputs();
}

// Grid: (strips, groups of kRows rows).
template <class T, int kRows, int kChunks>
__global__ void __launch_bounds__(kMaxThreads, 1)
    streamed_linear_kernel(LinearArgs args, Strip<kRows, kChunks> strip) {
  extern __shared__ __align__(128) std::byte memory[];
  __shared__ StageBarriers barriers[kMaxStages];
  if (strip.pairing != Pairing::kLeads) release_successor();
  if (threadIdx.x < strip.stages) {
    barriers[threadIdx.x].filled.initialise(kCopyThreads);
    barriers[threadIdx.x].drained.initialise(strip.multiplying_warps() * kWarpSize);
  }
  __syncthreads();
  const Cursor<kRows, kChunks> ring{strip, shared_address(memory), barriers};
  if (threadIdx.x < kCopyThreads) {
    copy_strip(args, ring);
  } else {
    multiply_strip<T>(args, ring);
  }
}

// The ring takes `percent` of the shared memory.
template <int kRows, int kChunks>
void launch_strips(CudaDevice& device, const LinearArgs& args, int outputs, int percent,
                   Pairing pairing) {
  Strip<kRows, kChunks> strip{
      .outputs = outputs, .pairing = pairing, .is_gated = args.out.cols < args.weight.rows};
  strip.stages = std::clamp(max_shared_bytes() * percent / 100 / strip.stage_bytes(), kMinStages,
                            outputs == kWarpOutputs ? kMaxStages : kMaxWideStages);
  const LaunchShape shape{
      .grid = dim3(ceil_div(args.weight.rows, outputs), ceil_div(args.out.rows, kRows)),
      .block = kCopyThreads + strip.multiplying_warps() * kWarpSize,
      .shared_bytes = static_cast<size_t>(strip.stages * strip.stage_bytes()),
      .uses_pdl = true};
  with_element_type(args.weight.dtype, [&]<class T>(T) {
    launch(device, streamed_linear_kernel<T, kRows, kChunks>, shape, args, strip);
  });
}

// Where each strip can have a multiprocessor to itself, a ring of over half the shared memory
// sees to it that it does, and leaves room for a block of the GEMM before or after. Every
// strip reads all the inputs, so where there are plenty of strips they are wider.
template <int kRows>
void launch_rows(CudaDevice& device, const LinearArgs& args, Pairing pairing) {
  constexpr int kLonePercent = 57;
  constexpr int kPairedPercent = 45;
  constexpr int kFollowerPercent = 25;
  if (pairing == Pairing::kFollows)
    return launch_strips<kRows, 32>(device, args, 16, kFollowerPercent, pairing);
  const int outputs_each = ceil_div(args.weight.rows, device.multiprocessors());
  if (outputs_each > 128)
    return launch_strips<kRows, 16>(device, args, 64, kPairedPercent, pairing);
  if (outputs_each <= 16) return launch_strips<kRows, 32>(device, args, 16, kLonePercent, pairing);
  launch_strips<kRows, 32>(device, args, 32, outputs_each <= 32 ? kLonePercent : kPairedPercent,
                           pairing);
}

// An output half as wide as the weight's gets the GLU.
void launch_any_rows(CudaDevice& device, const LinearArgs& args, Pairing pairing) {
  if (args.out.rows <= 8) return launch_rows<8>(device, args, pairing);
  if (args.out.rows <= 16) return launch_rows<16>(device, args, pairing);
  launch_rows<kStreamedRows>(device, args, pairing);
}

}  // namespace

void launch_streamed_linear(CudaDevice& device, const LinearArgs& args, Pairing pairing) {
  ensure(args.out.cols == args.weight.rows, "linear: the shapes disagree");
  launch_any_rows(device, args, pairing);
}

void launch_streamed_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out) {
  ensure(2 * out.cols == args.weight.rows, "gated_linear: the shapes disagree");
  LinearArgs gated = args;
  gated.out = out;
  launch_any_rows(device, gated, Pairing::kNone);
}

}  // namespace outrider
