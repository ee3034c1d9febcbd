#include <algorithm>
#include <array>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// A block of widened input rows stays in the second-level cache while the weights stream past.
// It holds at least a verification's rows, so that those read each weight once.
constexpr int kBlockBytes = 256 << 10;
constexpr int kBlockRowUnit = 12;  // whole tiles in every instruction set
constexpr int kMaxBlockRows = 96;
// Outputs are computed in float and rounded this many at a time.
constexpr int kPanelOutputs = 64;

auto shape_of(const Matrix& weight, DType out_dtype) {
  return std::tuple(weight.rows, weight.cols, weight.dtype, out_dtype);
}

void multiply_block(const Kernels& kernels, const float* in, const Matrix& weight, Range outputs,
                    const Matrix& out) {
  std::array<float, size_t{kMaxBlockRows} * kPanelOutputs> sums;
  for (int first = outputs.begin; first < outputs.end; first += kPanelOutputs) {
    const int count = std::min(kPanelOutputs, outputs.end - first);
    kernels.dot({.in = in,
                 .rows = out.rows,
                 .weight = weight.slice(first, count),
                 .next = weight.row(first + count < outputs.end ? first + count : first),
                 .out = sums.data(),
                 .out_stride = kPanelOutputs});
    for (int row = 0; row < out.rows; ++row) {
      void* destination = static_cast<std::byte*>(out.row(row)) + first * size_of(out.dtype);
      kernels.narrow(&sums[row * kPanelOutputs], destination, out.dtype, count);
    }
  }
}

void multiply(const Kernels& kernels, const float* in, const LinearArgs& args, Range outputs) {
  const int64_t inputs = args.weight.cols;
  const int fitting = kBlockBytes / (std::max<int64_t>(inputs, 1) * sizeof(float));
  const int block = std::clamp(round_up(fitting, kBlockRowUnit), kBlockRowUnit, kMaxBlockRows);
  for (int row = 0; row < args.in.rows; row += block) {
    const Matrix out = args.out.slice(row, std::min(block, args.in.rows - row));
    multiply_block(kernels, in + row * inputs, args.weight, outputs, out);
  }
}

}  // namespace

void CpuOps::prepare_linear(const Matrix& weight, DType out_dtype, int max_rows) {
  ensure(weight.rows % kColumnUnit == 0 && weight.cols % kColumnUnit == 0, "linear: a weight of ",
         weight.rows, " x ", weight.cols, " is not in multiples of ", kColumnUnit);
  int& announced = max_linear_rows_[shape_of(weight, out_dtype)];
  announced = std::max(announced, max_rows);
  if (const size_t size = static_cast<size_t>(max_rows) * weight.cols; size > linear_inputs_size_) {
    linear_inputs_ = device_.allocate(size * sizeof(float));
    linear_inputs_size_ = size;
  }
}

void CpuOps::linear(const LinearArgs& args) {
  ensure(args.in.cols == args.weight.cols && args.in.dtype == args.weight.dtype &&
             args.out.cols == args.weight.rows && args.out.rows >= args.in.rows,
         "linear: the shapes disagree");
  ensure(args.in.rows <= max_linear_rows_[shape_of(args.weight, args.out.dtype)],
         "linear: ", args.in.rows, " rows by ", args.weight.rows, " x ", args.weight.cols,
         " were not prepared");
  device_.enqueue([this, args] {
    auto* in = static_cast<float*>(linear_inputs_.get());
    const int64_t inputs = args.in.cols;
    share_out(args.in.rows, inputs, [&](Range rows) {
      for (int row = rows.begin; row < rows.end; ++row) {
        kernels_.widen(args.in.row(row), args.in.dtype, in + row * inputs, args.in.cols);
      }
    });
    const int64_t unit_elements = kColumnUnit * inputs * args.in.rows;
    share_out(args.weight.rows / kColumnUnit, unit_elements, [&](Range units) {
      multiply(kernels_, in, args, {units.begin * kColumnUnit, units.end * kColumnUnit});
    });
  });
}

}  // namespace outrider
