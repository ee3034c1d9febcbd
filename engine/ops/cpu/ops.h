#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "core/cpu/device.h"
#include "engine/ops/cpu/kernels.h"
#include "engine/ops/ops.h"

namespace outrider {

// With the fastest kernels that this processor can run.
std::unique_ptr<Ops> make_cpu_ops(Device& device);
void cpu_quantize_weight(Device& device, const Matrix& dense, const Weight& fp8);

// Each op is in the file of its name. They also check what only the CUDA ops rely on (announced
// shapes, sound spans), so that a caller's mistakes show without a GPU.
class CpuOps final : public Ops {
 public:
  CpuOps(Device& device, const Kernels& kernels) : device_(as_cpu(device)), kernels_(kernels) {}

  int padded_rows(int rows) const override { return rows; }
  void prepare_linear(const Weight& weight, DType out_dtype, int max_rows) override;
  void prepare_attention(int query_heads, int head_dim, int max_positions) override;

  void embed(const EmbedArgs& args) override;
  void add_norm(const AddNormArgs& args) override;
  void linear(const LinearArgs& args) override;
  void rope(const RopeArgs& args) override;
  void attention(const AttentionArgs& args) override;
  void delta_net(const DeltaNetArgs& args) override;
  void glu(const GluArgs& args) override;
  void embedding_gate(const EmbeddingGateArgs& args) override;
  void route(const RouteArgs& args) override;
  void combine(const CombineArgs& args) override;

 private:
  // Runs `body` on ranges that cover [0, count): on several threads if that pays, given the
  // elements that one index touches. The body sees denormal numbers as zeros.
  void share_out(int count, int64_t elements_each, const std::function<void(Range)>& body);

  // A one-row matrix as floats; empty if it is absent.
  std::vector<float> widened(const Matrix& vector) const;

  CpuDevice& device_;
  const Kernels& kernels_;
  std::map<std::tuple<int, int, DType, DType>, int> max_linear_rows_;  // by weight and out dtype
  std::map<std::pair<int, int>, int> max_positions_;                   // by heads and head_dim
  Memory linear_inputs_;                                               // widened to float
  size_t linear_inputs_size_ = 0;
};

// Divides by the root mean square and multiplies by the weight, unless that is empty. The size is a
// multiple of 8.
void rms_normalize(std::span<float> values, std::span<const float> weight, float epsilon,
                   float gain = 1);

}  // namespace outrider
