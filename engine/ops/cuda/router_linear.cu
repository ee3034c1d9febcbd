// A GEMM with few outputs and long rows, as a router's is. One chain along the inputs would take
// longer than all else in the kernel, so it has split-K at every number of rows: each warp sums a
// fixed eighth of the inputs, and the eighths are added in order. Lanes load runs of 8 inputs
// straight into mma.sync's registers, as in gemm/portable.cu.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStepInputs = 4 * kColumnUnit;

// A lane's runs of kOctets groups of 8 rows of a matrix, for kSteps steps.
template <int kOctets, int kSteps>
struct Runs {
  uint4 of[kSteps][kOctets];

  __device__ void load(const Matrix& matrix, int first_row, Range columns) {
    const int lane = threadIdx.x % kWarpSize;
    const int column = columns.begin + lane % 4 * kColumnUnit;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int row = first_row + 8 * octet + lane / 4;
      const uint4* source = static_cast<const uint4*>(matrix.data) +
                            (int64_t{row} * matrix.cols + column) / kColumnUnit;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const bool real = row < matrix.rows && column + step * kStepInputs < columns.end;
        of[step][octet] = real ? source[step * kStepInputs / kColumnUnit] : uint4{};
      }
    }
  }
};

// Grid: (blocks of 16 * kTiles outputs, blocks of 8 * kOctets rows).
template <class T, int kTiles, int kOctets, int kSteps>
__global__ void __launch_bounds__(kThreads)
    router_linear_kernel(const __grid_constant__ LinearArgs args, int share) {
  extern __shared__ float4 memory[];
  auto* parts = reinterpret_cast<float4(*)[kTiles * kOctets * kWarpSize]>(memory);
  release_successor();
  const int warp = threadIdx.x / kWarpSize;
  const int first_output = blockIdx.x * 16 * kTiles;
  const int first_row = blockIdx.y * 8 * kOctets;
  Range columns{warp * share, min(args.in.cols, (warp + 1) * share)};
  float sums[kTiles * kOctets][4] = {};
#pragma unroll 1
  do {
    Runs<2 * kTiles, kSteps> weights;
    Runs<kOctets, kSteps> inputs;
    weights.load(args.weight.matrix(), first_output, columns);
    await_inputs();
    inputs.load(args.in, first_row, columns);
#pragma unroll
    for (int i = 0; i < kSteps * kTiles * kOctets; ++i) {
      const int step = i / (kTiles * kOctets);
      const uint4 upper = weights.of[step][i / kOctets % kTiles * 2];
      const uint4 lower = weights.of[step][i / kOctets % kTiles * 2 + 1];
      const uint4 in = inputs.of[step][i % kOctets];
      float(&sum)[4] = sums[i % (kTiles * kOctets)];
      multiply_add<T>(sum, {upper.x, lower.x, upper.y, lower.y}, in.x, in.y);
      multiply_add<T>(sum, {upper.z, lower.z, upper.w, lower.w}, in.z, in.w);
    }
    columns.begin += kSteps * kStepInputs;
  } while (columns.size() > 0);

#pragma unroll
  for (int i = 0; i < kTiles * kOctets; ++i) {
    parts[warp][i * kWarpSize + threadIdx.x % kWarpSize] = {sums[i][0], sums[i][1], sums[i][2],
                                                            sums[i][3]};
  }
  __syncthreads();
#pragma unroll 1
  for (int index = threadIdx.x; index < 4 * kTiles * kOctets * kWarpSize; index += kThreads) {
    const int lane = index / 4 % kWarpSize;
    const int product = index / 4 / kWarpSize;
    const int output = first_output + product / kOctets * 16 + index % 4 / 2 * 8 + lane / 4;
    const int row = first_row + product % kOctets * 8 + lane % 4 * 2 + index % 2;
    if (output >= args.out.cols || row >= args.in.rows) continue;
    const float bias = args.bias.data != nullptr
                           ? static_cast<float>(static_cast<const T*>(args.bias.data)[output])
                           : 0;
    float sum = 0;
#pragma unroll
    for (int part = 0; part < kWarps; ++part)
      sum += reinterpret_cast<const float*>(parts[part])[index];
    static_cast<float*>(args.out.data)[int64_t{row} * args.out.cols + output] = sum + bias;
  }
}

template <class T, int kTiles, int kOctets, int kSteps>
void launch_blocks(CudaDevice& device, const LinearArgs& args) {
  launch(device, router_linear_kernel<T, kTiles, kOctets, kSteps>,
         {.grid = dim3(ceil_div(args.out.cols, 16 * kTiles), ceil_div(args.in.rows, 8 * kOctets)),
          .block = kThreads,
          .shared_bytes = sizeof(float4) * kThreads * kTiles * kOctets,
          .uses_pdl = true},
         args, round_up(ceil_div(args.in.cols, kWarps), kStepInputs));
}

}  // namespace

bool has_router_shape(const Weight& weight, DType out_dtype) {
  constexpr int kLongRow = 1024;
  return out_dtype == DType::kFloat32 && weight.rows <= kMaxExperts && weight.cols >= kLongRow;
}

void launch_router_linear(CudaDevice& device, const LinearArgs& args) {
  with_element_type(args.in.dtype, [&]<class T>(T) {
    if (args.in.rows > 128) return launch_blocks<T, 4, 4, 1>(device, args);
    if (args.in.cols > 8 * kWarps * kStepInputs) return launch_blocks<T, 1, 1, 16>(device, args);
    launch_blocks<T, 1, 1, 8>(device, args);
  });
}

}  // namespace outrider
