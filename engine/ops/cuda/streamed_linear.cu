// A product for a few rows, where reading the weight is the whole cost. Each block streams a strip
// of the weight through a ring of shared-memory stages, and fills that ring while the kernels
// before it are still running.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kThreads = 128;
constexpr int kStripOutputs = 32;
constexpr int kChunks = 32;  // along the inputs, in one stage
constexpr int kStages = 4;   // two blocks fit in a multiprocessor, and one on Ada

// Copies columns of a matrix's rows [first_row, first_row + kRows) into a stage. What lies outside
// the matrix arrives as zeros.
template <int kRows>
__device__ void copy_tile(uint32_t tile, const Matrix& matrix, int first_row, int stage_index) {
  const int chunk = threadIdx.x % kChunks;
  const int column = (stage_index * kChunks + chunk) * kColumnUnit;
#pragma unroll
  for (int turn = 0; turn < kRows * kChunks / kThreads; ++turn) {
    const int row = turn * (kThreads / kChunks) + threadIdx.x / kChunks;
    const bool real = first_row + row < matrix.rows && column < matrix.cols;
    const size_t index = real ? static_cast<size_t>(first_row + row) * matrix.cols + column : 0;
    copy_chunk(tile + swizzled<kChunks>(row, chunk), static_cast<uint16_t*>(matrix.data) + index,
               real);
  }
}

// Grid: (strips, groups of kRows rows). The weight is the tensor cores' 16-row operand, so each
// warp makes 16 outputs for 8 rows.
template <class T, int kRows>
__global__ void __launch_bounds__(kThreads) streamed_linear_kernel(LinearArgs args) {
  constexpr int kWeightBytes = kStripOutputs * kChunks * kChunkBytes;
  constexpr int kStageBytes = kWeightBytes + kRows * kChunks * kChunkBytes;
  extern __shared__ __align__(128) std::byte ring[];
  const auto weights_of = [&](int stage) {
    return shared_address(ring) + stage % kStages * kStageBytes;
  };
  const auto inputs_of = [&](int stage) { return weights_of(stage) + kWeightBytes; };
  const int first_output = blockIdx.x * kStripOutputs;
  const int first_row = blockIdx.y * kRows;
  const int stages = ceil_div(args.in.cols, kChunks * kColumnUnit);

  release_successor();
  for (int stage = 0; stage < kStages - 1; ++stage) {
    copy_tile<kStripOutputs>(weights_of(stage), args.weight, first_output, stage);
  }
  await_inputs();
  for (int stage = 0; stage < kStages - 1; ++stage) {
    copy_tile<kRows>(inputs_of(stage), args.in, first_row, stage);
    commit_copies();
  }

  const int lane = threadIdx.x % kWarpSize;
  const int warp_output = threadIdx.x / kWarpSize % 2 * 16;
  const int warp_row = threadIdx.x / kWarpSize / 2 * 8;
  float sums[4] = {};
  for (int stage = 0; stage < stages; ++stage) {
    await_copies<kStages - 2>();
    __syncthreads();
    if (const int ahead = stage + kStages - 1; ahead < stages) {
      copy_tile<kStripOutputs>(weights_of(ahead), args.weight, first_output, ahead);
      copy_tile<kRows>(inputs_of(ahead), args.in, first_row, ahead);
    }
    commit_copies();
    if (warp_row >= kRows) continue;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 4) {
      uint32_t inputs[4];
      load_matrices(inputs,
                    inputs_of(stage) + swizzled<kChunks>(warp_row + lane % 8, chunk + lane / 8));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t weights[4];
        load_matrices(weights, weights_of(stage) + swizzled<kChunks>(warp_output + lane % 16,
                                                                     chunk + 2 * half + lane / 16));
        multiply_add<T>(sums, weights, inputs[2 * half], inputs[2 * half + 1]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int output = first_output + warp_output + lane / 4 + i / 2 * 8;
    const int row = first_row + warp_row + lane % 4 * 2 + i % 2;
    if (warp_row >= kRows || row >= args.out.rows || output >= args.out.cols) continue;
    const size_t index = static_cast<size_t>(row) * args.out.cols + output;
    if (args.out.dtype == DType::kFloat32) {
      static_cast<float*>(args.out.data)[index] = sums[i];
    } else {
      static_cast<T*>(args.out.data)[index] = static_cast<T>(sums[i]);
    }
  }
}

template <int kRows>
void launch_with(CudaDevice& device, const LinearArgs& args) {
  const LaunchShape shape{
      .grid = dim3(ceil_div(args.out.cols, kStripOutputs), ceil_div(args.out.rows, kRows)),
      .block = kThreads,
      .shared_bytes = kStages * (kStripOutputs + kRows) * kChunks * kChunkBytes,
      .starts_early = true};
  with_element_type(args.weight.dtype, [&]<class T>(T) {
    launch(device, streamed_linear_kernel<T, kRows>, shape, args);
  });
}

}  // namespace

void launch_streamed_linear(CudaDevice& device, const LinearArgs& args) {
  if (args.out.rows > 8) return launch_with<kStreamedRows>(device, args);
  launch_with<8>(device, args);
}

}  // namespace outrider
