#pragma once

// The launchers of the kernels that keep no state.

#include "core/cuda/device.h"
#include "engine/ops/ops.h"

namespace outrider {

void launch_embed(CudaDevice& device, const EmbedArgs& args);
void launch_add_norm(CudaDevice& device, const AddNormArgs& args);
void launch_rope(CudaDevice& device, const RopeArgs& args);
void launch_delta_net(CudaDevice& device, const DeltaNetArgs& args);
void launch_glu(CudaDevice& device, const GluArgs& args);
void launch_embedding_gate(CudaDevice& device, const EmbeddingGateArgs& args);
// Adds args.bias to args.out.
void launch_add_bias(CudaDevice& device, const LinearArgs& args);
void launch_route(CudaDevice& device, const RouteArgs& args);
void launch_combine(CudaDevice& device, const CombineArgs& args);
// Fills in rows.fp8 from rows.values.
void launch_quantize(CudaDevice& device, const Activations& rows);

// A GEMM that adds along the inputs strictly in order. It takes any number of rows, but reads
// the weight once for every kStreamedRows of them.
inline constexpr int kStreamedRows = 32;
// Two GEMMs of one input can run at once. The one that leads releases its successor only once that
// input is there, so the one that follows need not wait before it starts, but only before it ends.
enum class Pairing : uint8_t { kNone, kLeads, kFollows };
// How a GEMM treats the kernel before it, which still runs.
struct StreamStart {
  Pairing pairing = Pairing::kNone;
  int fill_cycles = 0;  // that kernel takes this long, so the first reads of the weight can too
};
void launch_streamed_linear(CudaDevice& device, const LinearArgs& args, StreamStart start = {});
// The same with Hopper's wgmma, which is faster for long sums where the outputs are too few to fill
// the GPU. It reads the weight once for every kWgmmaStreamedRows.
inline constexpr int kWgmmaStreamedRows = 8;
void launch_streamed_wgmma_linear(CudaDevice& device, const LinearArgs& args);
// The first and its GLU, which goes to `out`.
void launch_streamed_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out);
// About how long that takes, for a few rows and a weight that can wait in Hopper's L2. Otherwise 0.
int cycles_of_small_gated_linear(const CudaDevice& device, const LinearArgs& args);

// A GEMM for plain weights of a router's shape, with its bias. Its bits are not those of the
// others.
bool has_router_shape(const Weight& weight, DType out_dtype);
void launch_router_linear(CudaDevice& device, const LinearArgs& args);

// A GEMM for many rows with a 16-bit output, if the GPU and the build are Hopper's.
bool has_tiled_linear();
void launch_tiled_linear(CudaDevice& device, const LinearArgs& args);
void launch_tiled_gated_linear(CudaDevice& device, const LinearArgs& args, const Matrix& out);

}  // namespace outrider
