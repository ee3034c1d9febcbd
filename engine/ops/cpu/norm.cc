#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// The weights as floats. An absent one is empty.
struct NormWeights {
  std::vector<float> branch;
  std::vector<float> sum;
};

// `sum` is room for one row.
void add_norm_row(const Kernels& kernels, const AddNormArgs& args, int row,
                  const NormWeights& weights, std::span<float> sum) {
  const int width = args.width();
  const int source = args.select != nullptr ? args.select[row] : row;
  std::fill(sum.begin(), sum.end(), 0.0F);
  if (source >= 0) {
    auto* residual = static_cast<float*>(args.residual.row(source));
    kernels.widen(args.branch.row(source), args.branch.dtype, sum.data(), width);
    if (weights.branch.empty()) {
      for (float& value : sum) value *= args.branch_scale;
    } else {
      rms_normalize(sum, weights.branch, args.post_norm.epsilon);
    }
    if (args.reads_residual()) {
      for (int i = 0; i < width; ++i) sum[i] += residual[i];
    }
    if (!weights.branch.empty()) {
      for (float& value : sum) value *= args.post_norm.sum_scale;
    }
    if (args.writes_residual()) std::memcpy(residual, sum.data(), sum.size_bytes());
    if (!weights.sum.empty()) rms_normalize(sum, weights.sum, args.epsilon, args.norm_scale);
  }
  void* out =
      static_cast<std::byte*>(args.out.row(row)) + args.out_column * size_of(args.out.dtype);
  kernels.narrow(sum.data(), out, args.out.dtype, width);
}

}  // namespace

void rms_normalize(std::span<float> values, std::span<const float> weight, float epsilon,
                   float gain) {
  std::array<float, kColumnUnit> squares{};  // independent sums, for accuracy and speed
  for (size_t i = 0; i < values.size(); i += kColumnUnit) {
    for (size_t j = 0; j < kColumnUnit; ++j) squares[j] += values[i + j] * values[i + j];
  }
  const float mean = std::accumulate(squares.begin(), squares.end(), 0.0F) / values.size();
  const float scale = gain / std::sqrt(mean + epsilon);
  for (float& value : values) value *= scale;
  for (size_t i = 0; i < weight.size(); ++i) values[i] *= weight[i];
}

void CpuOps::add_norm(const AddNormArgs& args) {
  const int width = args.width();
  const auto fits = [&](const Matrix& input) {
    return !input.present() ||
           (input.cols == width && (args.select != nullptr || args.out.rows <= input.rows));
  };
  ensure(width > 0 && width % kColumnUnit == 0 && fits(args.branch) && fits(args.residual) &&
             args.residual.dtype == DType::kFloat32 &&
             (!args.weight.present() || args.weight.cols == width) &&
             args.out_column % kColumnUnit == 0 && args.out_column + width <= args.out.cols,
         "add_norm: the shapes disagree");
  const Matrix& post_norm = args.post_norm.weight;
  ensure(!post_norm.present() || (post_norm.cols == width && post_norm.dtype == args.out.dtype &&
                                  (!args.weight.present() || args.weight.dtype == args.out.dtype)),
         "add_norm: a post-norm does not fit");
  device_.enqueue([this, args] {
    const NormWeights weights{widened(args.post_norm.weight), widened(args.weight)};
    share_out(args.out.rows, 4 * args.width(), [&](Range rows) {
      std::vector<float> sum(args.width());
      for (int row = rows.begin; row < rows.end; ++row) {
        add_norm_row(kernels_, args, row, weights, sum);
      }
    });
  });
}

}  // namespace outrider
