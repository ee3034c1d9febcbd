#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {

void CpuOps::glu(const GluArgs& args) {
  ensure(args.gate_up.cols == 2 * args.out.cols && args.gate_up.rows >= args.out.rows,
         "glu: the shapes disagree");
  device_.enqueue([this, args] {
    const int width = args.out.cols;
    share_out(args.out.rows, 3 * width, [&](Range rows) {
      std::vector<float> values(args.gate_up.cols);
      for (int row = rows.begin; row < rows.end; ++row) {
        kernels_.widen(args.gate_up.row(row), args.gate_up.dtype, values.data(), 2 * width);
        kernels_.gate(values.data(), values.data() + width, width, args.gating);
        kernels_.narrow(values.data(), args.out.row(row), args.out.dtype, width);
      }
    });
  });
}

}  // namespace outrider
