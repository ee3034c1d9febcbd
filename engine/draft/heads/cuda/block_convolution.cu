#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "engine/draft/heads/block_convolution.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kConvolutionThreads = 128;

template <class T>
__device__ Pack<T> pack_at(const Matrix& matrix, int row, int column) {
  return *reinterpret_cast<const Pack<T>*>(static_cast<const T*>(matrix.data) +
                                           int64_t{row} * matrix.cols + column);
}

// Grid: (rows, thread blocks along a row). A thread takes eight channels.
template <class T>
__global__ void convolve_blocks_kernel(BlockConvolutionArgs args) {
  constexpr int kRun = Pack<T>::kSize;
  release_successor();
  const int row = blockIdx.x;
  const int hidden = args.in.cols;
  const int column = (blockIdx.y * kConvolutionThreads + threadIdx.x) * kRun;
  // Threads past the row's end stay, with zeros, for the shuffles of store_fp8().
  const int taps = column < hidden ? min(args.base.rows, row % args.block_rows + 1) : 0;
  const T* delta =
      static_cast<const T*>(args.delta.data) + int64_t{row} * args.delta.cols + args.delta_column;
  int groups[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) groups[i] = (column + i) / args.group_size;
  await_inputs();

  float sums[kRun] = {};
#pragma unroll 2
  for (int tap = 0; tap < taps; ++tap) {
    const Pack<T> in = pack_at<T>(args.in, row - tap, column);
    const Pack<T> base = pack_at<T>(args.base, tap, column);
    const T* of_tap = delta + tap * (hidden / args.group_size);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      sums[i] += (base.get(i) + static_cast<float>(of_tap[groups[i]])) * in.get(i);
    }
  }
  Pack<T> result;
#pragma unroll
  for (int i = 0; i < kRun; ++i) result.set(i, sums[i]);
  if (args.out.fp8.present()) store_fp8(args.out.fp8, hidden, row, column, result.values);
  if (column >= hidden) return;
  static_cast<Pack<T>*>(args.out.values.data)[(int64_t{row} * hidden + column) / kRun] = result;
}

}  // namespace

void cuda_convolve_blocks(Device& device, const BlockConvolutionArgs& args) {
  with_element_type(args.in.dtype, [&]<class T>(T) {
    const dim3 grid(args.in.rows, ceil_div(args.in.cols, kConvolutionThreads * Pack<T>::kSize));
    launch(as_cuda(device), convolve_blocks_kernel<T>,
           {.grid = grid, .block = kConvolutionThreads, .uses_pdl = true}, args);
  });
}

}  // namespace outrider
