#pragma once

#include "engine/model/blocks/block.h"
#include "engine/model/shard_loader.h"

namespace outrider {

// Grouped-query attention over paged KV, cut over the ranks by attention head.
class Attention final : public Mixer {
 public:
  // `prefix` is the layer's, and `inputs` the width of the rows that store() gets.
  Attention(const AttentionSpec& spec, const ShardLoader& loader, const std::string& prefix,
            int inputs);

  std::vector<Weight> weights() const override { return {qkv_weight_, output_weight_}; }
  void take_workspace(Workspace& workspace) override;
  void prepare(const BlockContext& context) override;
  InputForm input_form() const override { return input_form_for(*ops_, qkv_weight_); }

  KvShape cache_shape() const override;
  void attach(const KvLayer& cache) override { cache_ = cache; }
  std::optional<int> kv_source() const override { return spec_.kv_source; }
  void store(const Batch& batch, const Activations& in) override { project(0, batch, in); }
  void store_context(const Batch& batch, const Activations& in) override {
    project(first_key(), batch, in);
  }
  void mix(const Batch& batch, const Matrix& partial) override;

 private:
  int query_width() const { return heads_.query.size() * spec_.head_dim; }
  int first_key() const { return (spec_.has_gate ? 2 : 1) * query_width(); }
  Range elements(Range heads) const {
    return {heads.begin * spec_.head_dim, heads.end * spec_.head_dim};
  }
  WeightSpec fused_qkv(const std::string& prefix, int inputs, bool bias) const;
  // Runs the projection's outputs from `first_output` on through RoPE into the cache.
  void project(int first_output, const Batch& batch, const Activations& in);

  AttentionSpec spec_;
  HeadShard heads_;
  float epsilon_;
  RopeConfig rope_;

  Weight qkv_weight_;  // [queries, and any gates, keys and values; inputs]
  Matrix qkv_bias_;    // optional
  Matrix q_norm_;      // optional [1, head_dim]
  Matrix k_norm_;
  Weight output_weight_;  // [hidden, query_width()]
  Matrix output_bias_;    // optional
  Matrix sinks_;          // optional float32 [1, query heads]

  Ops* ops_ = nullptr;
  Matrix next_weight_;
  Matrix rotation_;
  KvLayer cache_;
  Matrix qkv_;
  Matrix queries_;
  Activations attended_;
};

}  // namespace outrider
