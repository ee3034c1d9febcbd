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

constexpr int kMaxThreads = 416;
constexpr int kMinStages = 3;
constexpr int kMaxStages = 16;
constexpr int kMaxWideStages = 8;  // for strips of several warps

// Grid: (strips, groups of kRows rows). The warps copy, then multiply, and a last one may prefetch.
template <class T, class Shape>
__global__ void __launch_bounds__(kMaxThreads, 1)
    streamed_linear_kernel(LinearArgs args, Strip<Shape> strip, WeightPrefetch next) {
  extern __shared__ __align__(1024) std::byte memory[];
  __shared__ StageBarriers barriers[kMaxStages];
  if (strip.pairing != Pairing::kLeads) release_successor();
  if (threadIdx.x < strip.stages) {
    barriers[threadIdx.x].filled.initialise(kCopyThreads);
    barriers[threadIdx.x].drained.initialise(strip.multiplying_warps() * kWarpSize);
  }
  __syncthreads();
  const StripRing<Shape> ring{
      strip, uniform(shared_address(memory)),
      static_cast<StageBarriers*>(__cvta_shared_to_generic(uniform(shared_address(barriers))))};
  const int warp = uniform(threadIdx.x / kWarpSize) - kCopyThreads / kWarpSize;
  if (warp < 0) {
    copy_strip(args, ring);
  } else if (warp < strip.multiplying_warps()) {
    if (strip.pairing != Pairing::kFollows) await_inputs();
    if (strip.pairing == Pairing::kLeads) release_successor();
    if constexpr (!Shape::kUsesWgmma) {
      multiply_by_warps<T>(args, ring, warp);
    } else if constexpr (kHasWarpgroups) {
      multiply_by_warpgroup<T>(args, ring, warp);
    }
    if (strip.pairing == Pairing::kFollows) await_inputs();
  } else if (threadIdx.x % kWarpSize == 0) {
    next.run(barriers[0].filled);
  }
}

// An output half as wide as the weight's gets the GLU.
bool is_gated(const LinearArgs& args) { return args.out.cols < args.weight.rows; }

// The ring takes `percent` of the shared memory.
template <class Shape>
void launch_strips(CudaDevice& device, const LinearArgs& args, int outputs, int percent,
                   Pairing pairing) {
  Strip<Shape> strip{.outputs = outputs, .pairing = pairing, .is_gated = is_gated(args)};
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
      .block = kCopyThreads + (strip.multiplying_warps() + int{next.present()}) * kWarpSize,
      .shared_bytes = static_cast<size_t>(strip.shared_bytes()),
      .uses_pdl = true};
  with_element_type(args.weight.dtype, [&]<class T>(T) {
    launch(device, streamed_linear_kernel<T, Shape>, shape, args, strip, next);
  });
}

// Where each strip can have a multiprocessor to itself, a ring of over half the shared memory
// sees to it that it does, and leaves room for a block of the GEMM before or after. A gated GEMM
// leaves that larger ring to the one that follows. Every strip reads all the inputs, so where there
// are plenty of strips they are wider.
template <int kRows>
void launch_rows(CudaDevice& device, const LinearArgs& args, Pairing pairing) {
  constexpr int kLonePercent = 57;
  constexpr int kPairedPercent = 45;
  constexpr int kFollowerPercent = 25;
  using Shape = StripShape<kRows, 32>;
  if (pairing == Pairing::kFollows)
    return launch_strips<Shape>(device, args, 16, kFollowerPercent, pairing);
  const int outputs_each = ceil_div(args.weight.rows, device.multiprocessors());
  if (outputs_each > 128)
    return launch_strips<StripShape<kRows, 16>>(device, args, 64, kPairedPercent, pairing);
  if (outputs_each <= 16) return launch_strips<Shape>(device, args, 16, kLonePercent, pairing);
  const bool is_lone = outputs_each <= 32 && !is_gated(args);
  launch_strips<Shape>(device, args, 32, is_lone ? kLonePercent : kPairedPercent, pairing);
}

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

void launch_streamed_wgmma_linear(CudaDevice& device, const LinearArgs& args) {
  ensure(args.out.cols == args.weight.rows, "linear: the shapes disagree");
  constexpr int kPercent = 86;  // all of kMaxStages, since few multiprocessors have a strip
  launch_strips<StripShape<kWgmmaStreamedRows, 32, true>>(device, args, 16, kPercent,
                                                          Pairing::kNone);
}

void launch_streamed_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out) {
  ensure(2 * out.cols == args.weight.rows, "gated_linear: the shapes disagree");
  LinearArgs gated = args;
  gated.out = out;
  launch_any_rows(device, gated, Pairing::kNone);
}

}  // namespace outrider
