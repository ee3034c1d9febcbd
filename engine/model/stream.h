#pragma once

#include "engine/model/workspace.h"

namespace outrider {

// The nearest value that the dtype holds.
float rounded_to(DType dtype, float value);

// What multiplies the model's embedding.
float embedding_scale_of(const ModelSpec& spec);

// The residual stream of a pass. Between calls each row's state is residual() + branch(): the
// float32 sum so far, and the latest block's output, which the next norm adds in the same kernel.
// So does it apply the post-norm, if that block has one.
class Stream {
 public:
  // `memory` has workspace_bytes().
  Stream(const Backend& backend, const ModelSpec& spec, void* memory);

  // `ops` as in Workspace.
  static size_t workspace_bytes(const ModelSpec& spec, const Ops* ops);

  Matrix branch(int rows) const { return buffers_.branch.top(rows); }
  Matrix residual(int rows) const { return buffers_.residual.top(rows); }
  // What embed() gave last, unscaled. Only a model with per-layer embeddings keeps that.
  Matrix embedded() const { return buffers_.embedded; }

  // Looks the tokens up in a table that ShardLoader::embedding() has described.
  void look_up(const Batch& batch, const Matrix& table, const Matrix& out) const;
  // The same into branch().
  void embed(const Batch& batch, const Matrix& table);
  // Sums branch() over the ranks, once a block has written this rank's part.
  void reduce(int rows);
  // Names the post-norm of the finished branch, which may be absent, as in PostNorm.
  void end_branch(const Matrix& post_norm, float sum_scale = 1) {
    post_norm_ = {post_norm, epsilon_, sum_scale};
  }

  // Makes the branch the whole stream, and returns its norm.
  Activations start(const Matrix& norm, int rows, InputForm form = InputForm::kPlain) {
    return add_norm(norm, rows, true, form);
  }
  // Adds the branch to the stream, and returns the norm of the sum, or without a weight the sum.
  Activations join(const Matrix& norm, int rows, InputForm form) {
    return add_norm(norm, rows, false, form);
  }
  // Reads the state without changing it. The caller gives the fields about the output.
  void peek(AddNormArgs args, int rows) const;

 private:
  struct Buffers {
    explicit Buffers(Workspace&& workspace);

    Matrix residual;  // float32 [rows, hidden]
    Matrix branch;    // [rows, hidden]
    Matrix normed;    // the same
    Fp8Rows normed_fp8;
    Matrix embedded;
    size_t bytes;
  };

  Activations add_norm(const Matrix& norm, int rows, bool starts, InputForm form);
  // Fills in the fields about the state, and runs the op.
  void add_branch(AddNormArgs args, int rows) const;

  Backend backend_;
  ModelShard shard_;
  int max_rows_;
  float epsilon_;
  float embedding_scale_;
  float branch_scale_;
  PostNorm post_norm_;
  Buffers buffers_;
};

}  // namespace outrider
