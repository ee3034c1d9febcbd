#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/kernels.h"

namespace outrider {
namespace {

// A block copies one row, 16 bytes at a time. No later kernel starts until all the earlier ones
// have finished, which Batch::settled relies on.
__global__ void embed_kernel(EmbedArgs args, int chunks) {
  await_inputs();
  release_successor();
  const size_t row = blockIdx.x;
  const TokenId token = args.batch.token[row];
  const bool held = args.batch.slot[row] != kNoSlot && args.ids.contains(token);
  const auto* table = static_cast<const uint4*>(args.table.data);
  auto* out = static_cast<uint4*>(args.out.data) + row * chunks;
  for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) {
    out[chunk] =
        held ? table[static_cast<size_t>(token - args.ids.begin) * chunks + chunk] : uint4{};
  }
}

}  // namespace

void launch_embed(CudaDevice& device, const EmbedArgs& args) {
  launch(device, embed_kernel, {.grid = args.batch.rows, .block = 256, .starts_early = true}, args,
         static_cast<int>(args.out.row_bytes() / sizeof(uint4)));
}

}  // namespace outrider
