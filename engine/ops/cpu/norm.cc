#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

// `sum` is room for one row.
void add_norm_row(const Kernels& kernels, const AddNormArgs& args, int row,
                  std::span<const float> weight, std::span<float> sum) {
  const int hidden = args.out.cols;
  const int source = args.select != nullptr ? args.select[row] : row;
  if (source < 0) {
    std::memset(args.out.row(row), 0, args.out.row_bytes());
    return;
  }
  auto* residual = static_cast<float*>(args.residual.row(source));
  kernels.widen(args.branch.row(source), args.branch.dtype, sum.data(), hidden);
  if (!args.starts_stream) {
    for (int i = 0; i < hidden; ++i) sum[i] += residual[i];
  }
  if (args.select == nullptr) std::memcpy(residual, sum.data(), sum.size_bytes());
  rms_normalize(sum, weight, args.epsilon);
  kernels.narrow(sum.data(), args.out.row(row), args.out.dtype, hidden);
}

}  // namespace

void rms_normalize(std::span<float> values, std::span<const float> weight, float epsilon) {
  std::array<float, kColumnUnit> squares{};  // independent sums, for accuracy and speed
  for (size_t i = 0; i < values.size(); i += kColumnUnit) {
    for (size_t j = 0; j < kColumnUnit; ++j) squares[j] += values[i + j] * values[i + j];
  }
  const float mean = std::accumulate(squares.begin(), squares.end(), 0.0F) / values.size();
  const float scale = 1 / std::sqrt(mean + epsilon);
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * scale * weight[i];
}

void CpuOps::add_norm(const AddNormArgs& args) {
  const int hidden = args.out.cols;
  ensure(hidden % kColumnUnit == 0 && args.branch.cols == hidden && args.residual.cols == hidden &&
             args.weight.cols == hidden && args.residual.dtype == DType::kFloat32 &&
             (args.select != nullptr || args.out.rows <= args.branch.rows),
         "add_norm: the shapes disagree");
  device_.enqueue([this, args] {
    const std::vector<float> weight = widened(args.weight);
    share_out(args.out.rows, 4 * args.out.cols, [&](Range rows) {
      std::vector<float> sum(weight.size());
      for (int row = rows.begin; row < rows.end; ++row) {
        add_norm_row(kernels_, args, row, weight, sum);
      }
    });
  });
}

}  // namespace outrider
