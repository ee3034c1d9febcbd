#pragma once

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

struct DecoderSpec {
  WeightOrigin origin;
  ModelConfig config;
  int vocab_size = 0;  // the ids in use
  int max_positions = 0;
  int max_rows = 0;
  int max_logit_rows = 0;
};

// One rank's part of a decoder-only transformer, and its forward pass.
class Decoder {
 public:
  Decoder(const Backend& backend, const DecoderSpec& spec);

  static KvShape kv_shape(const DecoderSpec& spec, const ModelShard& shard);
  // Activations and tables, before padding.
  static size_t workspace_bytes(const DecoderSpec& spec, const ModelShard& shard);

  const DecoderSpec& spec() const { return spec_; }
  const ModelShard& shard() const { return shard_; }
  size_t kv_bytes_per_token() const { return kv_shape(spec_, shard_).bytes_per_token(); }
  void allocate_kv(int pages, PageTable table);

  // Runs the layers, which stores the rows' keys and values.
  void forward(const Batch& batch);

  // Then, once: the logits of the first out.rows rows, or of those that `select` lists.
  // `out` is float32 [rows, shard().vocab_width], with room for Ops::padded_rows.
  void logits(const Matrix& out, const int32_t* select = nullptr);

 private:
  void attend(int layer, const Batch& batch);
  void feed_forward(const LayerWeights& weights, int rows);
  void add_norm(const Matrix& weight, int rows, bool starts_stream = false);

  Backend backend_;
  DecoderSpec spec_;
  ModelShard shard_;
  ModelWeights weights_;
  MatrixBuffer rotation_;
  KvCache kv_;
  int rows_ = 0;  // of the last forward pass

  MatrixBuffer residual_;  // float32 [rows, hidden]
  MatrixBuffer branch_;    // [rows, hidden] what is to be added to it next
  MatrixBuffer normed_;    // [rows, hidden]
  MatrixBuffer qkv_;
  MatrixBuffer queries_;
  MatrixBuffer attended_;
  MatrixBuffer gate_up_;
  MatrixBuffer activated_;
};

}  // namespace outrider
