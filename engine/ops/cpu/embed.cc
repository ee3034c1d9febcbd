#include <cstring>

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

}  // namespace outrider
