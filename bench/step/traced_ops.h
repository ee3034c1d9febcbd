#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/ops/ops.h"

namespace outrider {

// What one op wrote for one row of its batch.
struct OpResult {
  std::string op;
  std::vector<std::byte> bytes;

  bool operator==(const OpResult&) const = default;
};

// Passes every op on to a back end. While it traces, it waits for each and keeps one row's result,
// so that two batches can be compared op by op.
class TracedOps : public Ops {
 public:
  TracedOps(Device& device, Ops& inner) : device_(device), inner_(inner) {}

  void start_trace(int row) { row_ = row; }
  std::vector<OpResult> finish_trace();

  int padded_rows(int rows) const override { return inner_.padded_rows(rows); }
  bool quantizes_inputs(const Weight& weight) const override {
    return inner_.quantizes_inputs(weight);
  }
  void prepare_linear(const Weight& weight, DType out_dtype, int max_rows) override {
    inner_.prepare_linear(weight, out_dtype, max_rows);
  }
  void prepare_attention(int query_heads, int head_dim, int max_positions) override {
    inner_.prepare_attention(query_heads, head_dim, max_positions);
  }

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
  void gated_linear(const LinearArgs& args, const Activations& out) override;
  void linear_pair(const LinearArgs& large, const LinearArgs& small) override;

 private:
  // With a routing, `out` is sorted by expert and has a row for each of the traced row's choices.
  void record(std::string op, const Activations& out, const Routing& routing = {});
  void record_gemm(const char* op, const LinearArgs& args, const Activations& out);
  void download(void* destination, const void* source, size_t bytes);

  Device& device_;
  Ops& inner_;
  std::optional<int> row_;
  std::vector<OpResult> trace_;
};

}  // namespace outrider
