#include "engine/ops/cuda/ops.h"

#include "engine/ops/cuda/attention/attention.h"
#include "engine/ops/cuda/gemm/gemm.h"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/linear.h"

namespace outrider {
namespace {

class CudaOps final : public Ops {
 public:
  explicit CudaOps(CudaDevice& device)
      : device_(device), linear_(device), gemm_(device), attention_(device) {}

  int padded_rows(int rows) const override { return CudaLinear::padded_rows(rows); }
  bool quantizes_inputs(const Weight& weight) const override {
    return gemm_.quantizes_inputs(weight);
  }

  void prepare_linear(const Weight& weight, DType out_dtype, int max_rows) override {
    if (!weight.is_plain()) return gemm_.prepare(weight, max_rows);
    if (!has_router_shape(weight, out_dtype)) linear_.prepare(weight.matrix(), out_dtype, max_rows);
  }
  void prepare_attention(int query_heads, int head_dim, int max_positions) override {
    attention_.prepare(query_heads, head_dim, max_positions);
  }

  void embed(const EmbedArgs& args) override { launch_embed(device_, args); }
  void add_norm(const AddNormArgs& args) override { launch_add_norm(device_, args); }
  void linear(const LinearArgs& args) override {
    if (!args.weight.is_plain()) return gemm_.run(args);
    if (has_router_shape(args.weight, args.out.dtype)) return launch_router_linear(device_, args);
    linear_.run(args);
    if (args.bias.present()) launch_add_bias(device_, args);
  }
  void rope(const RopeArgs& args) override { launch_rope(device_, args); }
  void attention(const AttentionArgs& args) override { attention_.run(args); }
  void delta_net(const DeltaNetArgs& args) override { launch_delta_net(device_, args); }
  void glu(const GluArgs& args) override { launch_glu(device_, args); }
  void embedding_gate(const EmbeddingGateArgs& args) override {
    launch_embedding_gate(device_, args);
  }
  void route(const RouteArgs& args) override { launch_route(device_, args); }
  void combine(const CombineArgs& args) override { launch_combine(device_, args); }

  void gated_linear(const LinearArgs& args, const Activations& out) override {
    if (!args.weight.is_plain() && gemm_.run_gated(args, out)) return;
    if (args.bias.present() || !args.weight.is_plain() || !linear_.run_fused(args, out.values)) {
      Ops::gated_linear(args, out);
    }
    if (out.fp8.present()) launch_quantize(device_, out);
  }

  void linear_pair(const LinearArgs& large, const LinearArgs& small) override {
    const int most_rows = large.weight.is_plain() ? kStreamedRows : 2 * kStreamedRows;
    const bool streams = small.in.rows <= most_rows && small.weight.is_plain();
    if (streams && large.weight.is_plain()) {
      launch_streamed_linear(device_, large, {Pairing::kLeads});
    } else if (!streams || !gemm_.run_leading(large)) {
      return Ops::linear_pair(large, small);
    }
    launch_streamed_linear(device_, small, {Pairing::kFollows});
  }

 private:
  CudaDevice& device_;
  CudaLinear linear_;  // for plain weights
  CudaGemm gemm_;      // for the others
  CudaAttention attention_;
};

}  // namespace

std::unique_ptr<Ops> make_cuda_ops(Device& device) {
  return std::make_unique<CudaOps>(as_cuda(device));
}

}  // namespace outrider
