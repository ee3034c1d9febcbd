#include <cstring>
#include <numbers>

#include "core/error.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {

void CpuOps::embed(const EmbedArgs& args) {
  ensure(args.out.cols == args.table.cols && args.out.dtype == args.table.dtype &&
             args.out.rows >= args.batch.rows && args.table.rows >= args.ids.size(),
         "embed: the shapes disagree");
  device_.enqueue([args] {
    for (int row = 0; row < args.batch.rows; ++row) {
      const TokenId token = args.batch.token[row];
      if (args.batch.slot[row] != kNoSlot && args.ids.contains(token)) {
        std::memcpy(args.out.row(row), args.table.row(token - args.ids.begin),
                    args.out.row_bytes());
      } else {
        std::memset(args.out.row(row), 0, args.out.row_bytes());
      }
    }
  });
}

void CpuOps::embedding_gate(const EmbeddingGateArgs& args) {
  const int width = args.out.cols;
  ensure(width % kColumnUnit == 0 && args.gates.cols == width && args.projected.cols == width &&
             args.norm.cols == width && args.table.cols == width &&
             args.out.rows >= args.batch.rows,
         "embedding_gate: the shapes disagree");
  device_.enqueue([this, args, width] {
    const std::vector<float> norm = widened(args.norm);
    share_out(args.batch.rows, 5 * width, [&](Range rows) {
      for (int row = rows.begin; row < rows.end; ++row) {
        std::vector<float> inputs = widened(args.projected.slice(row, 1));
        rms_normalize(inputs, norm, args.epsilon);
        const std::vector<float> own = args.batch.slot[row] == kNoSlot
                                           ? std::vector<float>(width)
                                           : widened(args.table.slice(args.batch.token[row], 1));
        for (int i = 0; i < width; ++i) {
          inputs[i] = (own[i] * args.table_scale + inputs[i]) * (std::numbers::sqrt2_v<float> / 2);
        }
        std::vector<float> gates = widened(args.gates.slice(row, 1));
        kernels_.gate(gates.data(), inputs.data(), width, args.gating);
        kernels_.narrow(gates.data(), args.out.row(row), args.out.dtype, width);
      }
    });
  });
}

}  // namespace outrider
