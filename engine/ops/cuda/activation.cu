#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/kernels.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, blocks along a row).
template <class T>
__global__ void swiglu_kernel(const Pack<T>* gate_up, Pack<T>* out, int packs) {
  release_successor();
  await_inputs();
  const size_t row = blockIdx.x;
  const int index = blockIdx.y * kThreads + threadIdx.x;
  if (index >= packs) return;
  const Pack<T> gate = gate_up[2 * row * packs + index];
  const Pack<T> up = gate_up[(2 * row + 1) * packs + index];
  Pack<T> result;
  for (int i = 0; i < kColumnUnit; ++i) result.set(i, swiglu_of(gate.get(i), up.get(i)));
  out[row * packs + index] = result;
}

}  // namespace

void launch_swiglu(CudaDevice& device, const SwigluArgs& args) {
  const int packs = args.out.cols / kColumnUnit;
  const dim3 grid(args.out.rows, ceil_div(packs, kThreads));
  with_element_type(args.out.dtype, [&]<class T>(T) {
    launch(device, swiglu_kernel<T>, {.grid = grid, .block = kThreads, .starts_early = true},
           static_cast<const Pack<T>*>(args.gate_up.data), static_cast<Pack<T>*>(args.out.data),
           packs);
  });
}

}  // namespace outrider
