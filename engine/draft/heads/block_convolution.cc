#include "engine/draft/heads/block_convolution.h"

#include <algorithm>
#include <vector>

#include "core/cpu/device.h"

namespace outrider {
namespace {

std::vector<float> widened_row(const Matrix& matrix, int row) {
  std::vector<float> values(matrix.cols);
  to_float(matrix.row(row), matrix.dtype, values);
  return values;
}

void convolve_row(const BlockConvolutionArgs& args, int row) {
  const int hidden = args.in.cols;
  const int taps = std::min(args.base.rows, row % args.block_rows + 1);
  const std::vector<float> deltas = widened_row(args.delta, row);
  std::vector<float> sums(hidden);
  for (int tap = 0; tap < taps; ++tap) {
    const std::vector<float> in = widened_row(args.in, row - tap);
    const std::vector<float> base = widened_row(args.base, tap);
    const float* delta = &deltas[args.delta_column + tap * (hidden / args.group_size)];
    for (int c = 0; c < hidden; ++c) sums[c] += (base[c] + delta[c / args.group_size]) * in[c];
  }
  from_float(sums, args.out.values.row(row), args.out.values.dtype);
}

}  // namespace

void convolve_blocks(Device& device, const BlockConvolutionArgs& args) {
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_convolve_blocks(device, args);
#endif
  CpuDevice& cpu = as_cpu(device);
  cpu.enqueue([&cpu, args] {
    cpu.pool().parallel_for(args.in.rows, [&args](int row) { convolve_row(args, row); });
  });
}

}  // namespace outrider
