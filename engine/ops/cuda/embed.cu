#include <numbers>

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/fast_math.cuh"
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

// A warp makes one row.
template <class T>
__global__ void __launch_bounds__(kWarpSize) embedding_gate_kernel(EmbeddingGateArgs args) {
  release_successor();
  const int64_t row = blockIdx.x;
  const int packs = args.out.cols / kColumnUnit;
  const auto row_of = [packs](const Matrix& matrix, int64_t index) {
    return static_cast<Pack<T>*>(matrix.data) + index * packs;
  };
  if (!args.batch.settled) await_inputs();
  const bool is_padding = read_early(args.batch.slot + row) == kNoSlot;
  const Pack<T>* table = row_of(args.table, is_padding ? 0 : read_early(args.batch.token + row));
  if (threadIdx.x < packs) prefetch_to_l2(table + threadIdx.x);
  await_inputs();

  float squares = 0;
  for (int index = threadIdx.x; index < packs; index += kWarpSize) {
    const Pack<T> projected = row_of(args.projected, row)[index];
    for (const float value : projected.values) squares = fmaf(value, value, squares);
  }
  const float scale = rsqrtf(warp_sum(squares) / args.out.cols + args.epsilon);
  for (int index = threadIdx.x; index < packs; index += kWarpSize) {
    const Pack<T> own = is_padding ? Pack<T>{} : table[index];
    const Pack<T> projected = row_of(args.projected, row)[index];
    const Pack<T> norm = row_of(args.norm, 0)[index];
    const Pack<T> gates = row_of(args.gates, row)[index];
    Pack<T> result;
    for (int i = 0; i < kColumnUnit; ++i) {
      const float sum = fmaf(own.get(i), args.table_scale, projected.get(i) * scale * norm.get(i));
      result.set(i, glu_of(gates.get(i), sum * (std::numbers::sqrt2_v<float> / 2), args.gating));
    }
    row_of(args.out, row)[index] = result;
  }
}

}  // namespace

void launch_embed(CudaDevice& device, const EmbedArgs& args) {
  launch(device, embed_kernel, {.grid = args.batch.rows, .block = 256, .uses_pdl = true}, args,
         static_cast<int>(args.out.row_bytes() / sizeof(uint4)));
}

void launch_embedding_gate(CudaDevice& device, const EmbeddingGateArgs& args) {
  with_element_type(args.out.dtype, [&]<class T>(T) {
    launch(device, embedding_gate_kernel<T>,
           {.grid = args.batch.rows, .block = kWarpSize, .uses_pdl = true}, args);
  });
}

}  // namespace outrider
