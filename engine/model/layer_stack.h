#pragma once

#include <optional>
#include <span>

#include "distributed/communicator.h"
#include "engine/model/kv_cache.h"
#include "engine/model/weights.h"
#include "engine/ops/ops.h"

namespace outrider {

// What one rank computes with.
struct Backend {
  Device& device;
  Communicator& communicator;
  Ops& ops;
};

// A model, and the most that it will be asked to do.
struct ModelSpec {
  WeightOrigin origin;
  ModelConfig config;
  int vocab_size = 0;  // the ids in use
  int max_positions = 0;
  int max_rows = 0;
  int max_logit_rows = 0;
  std::optional<int> max_completed_rows;  // if the other rows only store keys and values

  int completed_rows() const { return max_completed_rows.value_or(max_rows); }
  ModelShard shard(int rank, int ranks) const {
    return shard_model(config, vocab_size, rank, ranks);
  }
  ModelShard shard(const Communicator& ranks) const { return shard(ranks.rank(), ranks.size()); }
  KvShape kv_shape(const ModelShard& own) const {
    return {config.layers, own.heads.kv.size(), config.head_dim, origin.dtype};
  }
};

// Decoder layers on one rank, with their activations and KV cache. Between calls the state of each
// row is residual() + branch(): the stream, and what has yet to be added to it.
class LayerStack {
 public:
  LayerStack(const Backend& backend, const ModelSpec& spec, std::span<const LayerWeights> layers);

  // Activations and tables, before padding.
  static size_t workspace_bytes(const ModelSpec& spec, const ModelShard& shard);

  int size() const { return static_cast<int>(layers_.size()); }
  size_t kv_bytes_per_token() const { return spec_.kv_shape(shard_).bytes_per_token(); }
  void allocate_kv(int pages, PageTable table);
  // Call it before store_kv().
  void prepare_store_kv();

  Matrix branch(int rows) const { return branch_.top(rows); }
  Matrix residual(int rows) const { return residual_.top(rows); }
  // A matrix of the model's dtype that can be given to Ops::linear.
  MatrixBuffer make_activations(int rows, int cols) const;

  // Looks the tokens up in a table that is cut by vocabulary, into branch().
  void embed(const Batch& batch, const Matrix& table);
  // Adds the branch to the stream, and returns the norm of the sum.
  Matrix add_norm(const Matrix& weight, int rows, bool starts_stream = false);
  // Reads the state without changing it. The caller gives the fields about the output.
  void peek(AddNormArgs args, int rows) const;

  // A layer's first half: stores the rows' keys and values, and makes their queries.
  void project(int layer, const Batch& batch, const Matrix& in);
  // Its second half: attention and the MLP. The batch may be a leading part of project()'s.
  void complete(int layer, const Batch& batch);
  // For rows that only serve as context: their keys and values alone.
  void store_kv(int layer, const Batch& batch, const Matrix& in);

 private:
  // Runs the projection's outputs from `first_output` on through RoPE into the cache.
  void project_from(int first_output, int layer, const Batch& batch, const Matrix& in);

  Backend backend_;
  ModelSpec spec_;
  ModelShard shard_;
  std::span<const LayerWeights> layers_;
  MatrixBuffer rotation_;
  KvCache kv_;

  MatrixBuffer residual_;  // float32 [rows, hidden]
  MatrixBuffer branch_;    // [rows, hidden]
  MatrixBuffer normed_;    // [rows, hidden]
  MatrixBuffer qkv_;
  MatrixBuffer queries_;
  MatrixBuffer attended_;
  MatrixBuffer gate_up_;
  MatrixBuffer activated_;
};

}  // namespace outrider
