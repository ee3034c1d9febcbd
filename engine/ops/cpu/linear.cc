#include <algorithm>
#include <array>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"
#include "engine/ops/cpu/weight_panels.h"

namespace outrider {
namespace {

// A block of widened input rows stays in the second-level cache while the weights stream past.
// It holds at least a verification's rows, so that those read each weight once.
constexpr int kBlockBytes = 256 << 10;
constexpr int kBlockRowUnit = 12;  // whole tiles in every instruction set
constexpr int kMaxBlockRows = 96;
// Outputs are computed in float and rounded this many at a time.
constexpr int kPanelOutputs = 64;

auto shape_of(const Weight& weight, DType out_dtype) {
  return std::tuple(weight.rows, weight.cols, weight.dtype, out_dtype);
}

// Some outputs for some of the rows. The weight's row for output 0 is `first_weight_row`.
struct Part {
  Range rows;
  Range outputs;
  int first_weight_row = 0;
};

void multiply_block(const Kernels& kernels, const float* in, const LinearArgs& args,
                    WeightPanels& panels, const Part& part) {
  const Weight& weight = args.weight;
  const bool is_dense = weight.format == WeightFormat::kDense;
  const int panel_outputs = is_dense ? kPanelOutputs : kColumnUnit;
  std::array<float, size_t{kMaxBlockRows} * kPanelOutputs> sums;
  std::array<float, kPanelOutputs> bias{};
  for (int first = part.outputs.begin; first < part.outputs.end; first += panel_outputs) {
    const int count = std::min(panel_outputs, part.outputs.end - first);
    const int weight_row = part.first_weight_row + first;
    const Matrix panel = panels.rows(weight_row, count);
    const bool prefetches = is_dense && first + count < part.outputs.end;
    kernels.dot({.in = in + int64_t{part.rows.begin} * weight.cols,
                 .rows = part.rows.size(),
                 .weight = panel,
                 .next = prefetches ? weight.row(weight_row + count) : panel.data,
                 .out = sums.data(),
                 .out_stride = kPanelOutputs});
    if (args.bias.present()) {
      kernels.widen(static_cast<std::byte*>(args.bias.data) + weight_row * size_of(args.bias.dtype),
                    args.bias.dtype, bias.data(), count);
    }
    for (int row = 0; row < part.rows.size(); ++row) {
      void* destination = static_cast<std::byte*>(args.out.row(part.rows.begin + row)) +
                          first * size_of(args.out.dtype);
      float* own = &sums[row * kPanelOutputs];
      kernels.narrow(own, destination, args.out.dtype, count);
      if (!args.bias.present()) continue;
      kernels.widen(destination, args.out.dtype, own, count);
      for (int i = 0; i < count; ++i) own[i] += bias[i];
      kernels.narrow(own, destination, args.out.dtype, count);
    }
  }
}

void multiply(const Kernels& kernels, const float* in, const LinearArgs& args, WeightPanels& panels,
              Part part) {
  const int fitting = kBlockBytes / (std::max<int64_t>(args.weight.cols, 1) * sizeof(float));
  const int block = std::clamp(round_up(fitting, kBlockRowUnit), kBlockRowUnit, kMaxBlockRows);
  const Range rows = part.rows;
  for (int row = rows.begin; row < rows.end; row += block) {
    part.rows = {row, std::min(row + block, rows.end)};
    multiply_block(kernels, in, args, panels, part);
  }
}

// Without experts, one tile holds all the rows.
std::vector<RowTile> tiles_of(const LinearArgs& args) {
  if (!args.routing.present()) return {{0, 0, args.in.rows}};
  return {args.routing.tiles, args.routing.tiles + *args.routing.tile_count};
}

}  // namespace

void CpuOps::prepare_linear(const Weight& weight, DType out_dtype, int max_rows) {
  ensure(weight.rows % kColumnUnit == 0 && weight.cols % kColumnUnit == 0, "linear: a weight of ",
         weight.rows, " x ", weight.cols, " is not in multiples of ", kColumnUnit);
  ensure(!weight.is_four_bit() ||
             (weight.cols % FourBitTile::kRows == 0 &&
              (weight.experts == 0 || weight.outputs() % FourBitTile::kRows == 0)),
         "linear: a four-bit weight of ", weight.outputs(), " x ", weight.cols,
         " is not in multiples of ", FourBitTile::kRows);
  int& announced = max_linear_rows_[shape_of(weight, out_dtype)];
  announced = std::max(announced, max_rows);
  if (const size_t size = static_cast<size_t>(max_rows) * weight.cols; size > linear_inputs_size_) {
    linear_inputs_ = device_.allocate(size * sizeof(float));
    linear_inputs_size_ = size;
  }
}

void CpuOps::linear(const LinearArgs& args) {
  ensure(args.in.cols == args.weight.cols && args.in.dtype == args.weight.dtype &&
             args.out.cols == args.weight.outputs() &&
             args.weight.experts == args.routing.experts && args.out.rows >= args.in.rows,
         "linear: the shapes disagree");
  ensure(args.in.rows <= max_linear_rows_[shape_of(args.weight, args.out.dtype)],
         "linear: ", args.in.rows, " rows by ", args.weight.rows, " x ", args.weight.cols,
         " were not prepared");
  device_.enqueue([this, args] {
    auto* in = static_cast<float*>(linear_inputs_.get());
    const int64_t inputs = args.in.cols;
    const std::vector<RowTile> tiles = tiles_of(args);
    int64_t rows = 0;
    for (const RowTile& tile : tiles) {
      rows += tile.rows;
      share_out(tile.rows, inputs, [&](Range own) {
        for (int row = tile.first_row + own.begin; row < tile.first_row + own.end; ++row) {
          kernels_.widen(args.in.row(row), args.in.dtype, in + row * inputs, args.in.cols);
        }
      });
    }
    const int outputs = args.weight.outputs();
    share_out(outputs / kColumnUnit, kColumnUnit * inputs * rows, [&](Range units) {
      WeightPanels panels(kernels_, args.weight);
      for (const RowTile& tile : tiles) {
        multiply(kernels_, in, args, panels,
                 {.rows = {tile.first_row, tile.first_row + tile.rows},
                  .outputs = {units.begin * kColumnUnit, units.end * kColumnUnit},
                  .first_weight_row = tile.expert * outputs});
      }
    });
  });
}

}  // namespace outrider
