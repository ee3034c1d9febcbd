#include "engine/ops/cuda/ops.h"

#include "engine/ops/cuda/attention.h"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/linear.h"

namespace outrider {
namespace {

class CudaOps final : public Ops {
 public:
  explicit CudaOps(CudaDevice& device) : device_(device), linear_(device), attention_(device) {}

  int padded_rows(int rows) const override { return CudaLinear::padded_rows(rows); }

  void prepare_linear(const Matrix& weight, DType out_dtype, int max_rows) override {
    linear_.prepare(weight, out_dtype, max_rows);
  }
  void prepare_attention(int query_heads, int head_dim, int max_positions) override {
    attention_.prepare(query_heads, head_dim, max_positions);
  }

  void embed(const EmbedArgs& args) override { launch_embed(device_, args); }
  void add_norm(const AddNormArgs& args) override { launch_add_norm(device_, args); }
  void linear(const LinearArgs& args) override { linear_.run(args); }
  void rope(const RopeArgs& args) override { launch_rope(device_, args); }
  void attention(const AttentionArgs& args) override { attention_.run(args); }
  void swiglu(const SwigluArgs& args) override { launch_swiglu(device_, args); }
  void gated_linear(const LinearArgs& args, const Matrix& out) override {
    if (!linear_.run_fused(args, out)) Ops::gated_linear(args, out);
  }

 private:
  CudaDevice& device_;
  CudaLinear linear_;
  CudaAttention attention_;
};

}  // namespace

std::unique_ptr<Ops> make_cuda_ops(Device& device) {
  return std::make_unique<CudaOps>(as_cuda(device));
}

}  // namespace outrider
