// A GEMM for a few rows, where reading the weight is the whole cost. Each block streams a strip
// of the weight through a ring of shared-memory stages, and fills that ring while the kernels
// before it are still running. A sum is one chain of dependent instructions that is hardly faster
// than the memory, so the warps that multiply (multiply.cuh) leave the copying to others
// (copy.cuh).

#include <algorithm>

#include "core/cuda/shared_memory.h"
#include "engine/ops/cuda/streamed/copy.cuh"
#include "engine/ops/cuda/streamed/multiply.cuh"
#include "engine/ops/cuda/streamed/prefetch.cuh"

namespace outrider {

namespace {

constexpr int kMaxThreads = 512;
constexpr int kMinStages = 3;
constexpr int kMaxStages = 16;
constexpr int kMaxWideStages = 8;  // for strips of several warps

// Grid: (strips, groups of kRows rows). The first warps multiply, the next bring the inputs, and
// the last the weight. Two blocks must fit a multiprocessor's registers, as two rings may fit.
template <class T, class Shape>
__global__ void __launch_bounds__(kMaxThreads, 2)
    streamed_linear_kernel(LinearArgs args, Strip<Shape> strip, WeightPrefetch next,
                           const __grid_constant__ CUtensorMap weight) {
  extern __shared__ __align__(1024) std::byte memory[];
  __shared__ StageBarriers barriers[kMaxStages];
  __shared__ PhaseBarrier inputs_ready;
  if (strip.pairing != Pairing::kLeads) release_successor();
  if (threadIdx.x < strip.stages) {
    barriers[threadIdx.x].filled.initialise(kCopyThreads + Shape::kWeightThreads);
    barriers[threadIdx.x].drained.initialise(strip.multiplying_warps() * kWarpSize);
    if constexpr (Shape::kUsesWgmma) publish_to_warpgroups();
  }
  if (threadIdx.x == kWarpSize) inputs_ready.initialise(1);
  __syncthreads();
  const StripRing<Shape> ring{
      strip, uniform(shared_address(memory)),
      static_cast<StageBarriers*>(__cvta_shared_to_generic(uniform(shared_address(barriers))))};
  const int warp = uniform(threadIdx.x / kWarpSize);
  if (warp < strip.multiplying_warps()) {
    if (strip.pairing != Pairing::kFollows) await_inputs();
    if (threadIdx.x == 0) inputs_ready.arrive();
    if (strip.pairing == Pairing::kLeads) release_successor();
    if constexpr (!Shape::kUsesWgmma) {
      multiply_by_warps<T>(args, ring, warp);
    } else if constexpr (kHasWarpgroups) {
      multiply_by_warpgroup<T>(args, ring, warp);
    }
    if (strip.pairing == Pairing::kFollows) await_inputs();
    return;
  }
  if (warp < strip.multiplying_warps() + kCopyThreads / kWarpSize) {
    copy_inputs(args, ring);
  } else if constexpr (!Shape::kUsesWgmma) {
    copy_weights(args, ring, inputs_ready);
    if (threadIdx.x + 1 == blockDim.x && next.present()) next.run(barriers[0].filled);
  } else if constexpr (kHasWarpgroups) {
    if (is_elected()) load_weights(weight, args.in.cols, ring);
  }
  commit_copies();
  await_copies<0>();
}

// An output half as wide as the weight's gets the GLU.
bool is_gated(const LinearArgs& args) { return args.out.cols < args.weight.rows; }

// The ring takes `percent` of the shared memory.
template <class Shape>
void launch_strips(CudaDevice& device, const LinearArgs& args, int outputs, int percent,
                   StreamStart start) {
  Strip<Shape> strip{.outputs = outputs,
                     .pairing = start.pairing,
                     .fill_cycles = start.fill_cycles,
                     .is_gated = is_gated(args)};
  strip.stages = std::clamp(max_shared_bytes() * percent / 100 / strip.stage_bytes(), kMinStages,
                            outputs == kWarpOutputs ? kMaxStages : kMaxWideStages);
  // A strip that needs only part of the ring is soon there, and then leaves the memory idle.
  WeightPrefetch next;
  if (const int tiles = ceil_div(args.in.cols, Shape::kTileInputs); 3 * tiles <= 2 * strip.stages) {
    strip.stages = tiles;
    if (args.next_weight.present() && has_tiled_linear()) next = WeightPrefetch(args.next_weight);
  }
  const LaunchShape shape{
      .grid = dim3(ceil_div(args.weight.rows, outputs), ceil_div(args.out.rows, Shape::kRows)),
      .block = strip.multiplying_warps() * kWarpSize + kCopyThreads +
               round_up(Shape::kWeightThreads, kWarpSize),
      .shared_bytes = static_cast<size_t>(strip.shared_bytes()),
      .uses_pdl = true};
  const CUtensorMap weight =
      Shape::kUsesWgmma ? make_tensor_map(args.weight.matrix(), outputs) : CUtensorMap();
  with_element_type(args.weight.dtype, [&]<class T>(T) {
    launch(device, streamed_linear_kernel<T, Shape>, shape, args, strip, next, weight);
  });
}

// Where each strip can have a multiprocessor to itself, a ring of over half the shared memory
// sees to it that it does, and leaves room for a block of the GEMM before or after. A gated GEMM
// leaves that larger ring to the one that follows. Every strip reads all the inputs, so where there
// are plenty of strips they are wider.
template <int kRows>
void launch_rows(CudaDevice& device, const LinearArgs& args, StreamStart start) {
  constexpr int kLonePercent = 57;
  constexpr int kPairedPercent = 45;
  constexpr int kFollowerPercent = 25;
  using Shape = StripShape<kRows, 32>;
  if (start.pairing == Pairing::kFollows)
    return launch_strips<Shape>(device, args, 16, kFollowerPercent, start);
  const int outputs_each = ceil_div(args.weight.rows, device.multiprocessors());
  if (outputs_each > 128)
    return launch_strips<StripShape<kRows, 16>>(device, args, 64, kPairedPercent, start);
  if (outputs_each <= 16) return launch_strips<Shape>(device, args, 16, kLonePercent, start);
  const bool is_lone = outputs_each <= 32 && !is_gated(args);
  launch_strips<Shape>(device, args, 32, is_lone ? kLonePercent : kPairedPercent, start);
}

void launch_any_rows(CudaDevice& device, const LinearArgs& args, StreamStart start) {
  if (args.out.rows <= 8) return launch_rows<8>(device, args, start);
  if (args.out.rows <= 16) return launch_rows<16>(device, args, start);
  launch_rows<kStreamedRows>(device, args, start);
}

}  // namespace

void launch_streamed_linear(CudaDevice& device, const LinearArgs& args, StreamStart start) {
  ensure(args.out.cols == args.weight.rows, "linear: the shapes disagree");
  launch_any_rows(device, args, start);
}

void launch_streamed_wgmma_linear(CudaDevice& device, const LinearArgs& args) {
  ensure(args.out.cols == args.weight.rows, "linear: the shapes disagree");
  constexpr int kPercent = 65;  // which leaves room for a block of the GEMM after
  launch_strips<StripShape<kWgmmaStreamedRows, 32, true>>(device, args, 16, kPercent, {});
}

void launch_streamed_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out) {
  ensure(2 * out.cols == args.weight.rows, "gated_linear: the shapes disagree");
  LinearArgs gated = args;
  gated.out = out;
  launch_any_rows(device, gated, {});
}

// Such a weight takes one wave of strips, and its sums' chains are all that it waits for.
int cycles_of_small_gated_linear(const CudaDevice& device, const LinearArgs& args) {
  const Weight& weight = args.weight;
  constexpr double kCyclesPerInput = 4.1;
  const bool is_small = args.in.rows <= 8 &&
                        weight.matrix().bytes() <= WeightPrefetch::kMostBytes &&
                        weight.rows <= 32 * device.multiprocessors();
  return is_small && has_tiled_linear() ? static_cast<int>(kCyclesPerInput * weight.cols) : 0;
}

}  // namespace outrider
