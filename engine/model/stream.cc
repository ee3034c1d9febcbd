#include "engine/model/stream.h"

namespace outrider {

Stream::Buffers::Buffers(Workspace&& workspace) {
  const int rows = workspace.spec().max_rows;
  const int hidden = workspace.spec().config.hidden_size;
  residual = workspace.matrix(rows, hidden, DType::kFloat32);
  branch = workspace.matrix(rows, hidden);
  normed = workspace.matrix(rows, hidden);
  normed_fp8 = workspace.fp8_rows(rows, hidden);
  bytes = workspace.used_bytes();
}

Stream::Stream(const Backend& backend, const ModelSpec& spec)
    : backend_(backend),
      vocab_(spec.shard(backend.communicator).vocab),
      max_rows_(spec.max_rows),
      epsilon_(spec.config.norm_epsilon),
      embedding_scale_(spec.config.embedding_scale),
      branch_scale_(spec.config.branch_scale),
      memory_(backend.device.allocate(Buffers({spec, &backend.ops}).bytes)),
      buffers_({spec, &backend.ops, memory_.get()}) {}

size_t Stream::workspace_bytes(const ModelSpec& spec) { return Buffers({spec, nullptr}).bytes; }

// One rank holds each token's row, and the others add zeros.
void Stream::embed(const Batch& batch, const Matrix& table) {
  ensure(batch.rows <= max_rows_, "a batch of ", batch.rows, " rows is too large");
  backend_.ops.embed({batch, table, vocab_, branch(batch.rows)});
  reduce(batch.rows);
}

void Stream::reduce(int rows) { backend_.communicator.all_reduce(branch(rows)); }

Activations Stream::add_norm(const Matrix& norm, int rows, bool starts, InputForm form) {
  const Activations normed{buffers_.normed.top(rows),
                           form != InputForm::kPlain ? buffers_.normed_fp8 : Fp8Rows()};
  backend_.ops.add_norm({.branch = branch(rows),
                         .residual = residual(rows),
                         .starts_stream = starts,
                         .weight = norm,
                         .epsilon = epsilon_,
                         .out = normed.values,
                         .branch_scale = branch_scale(starts),
                         .out_fp8 = normed.fp8,
                         .writes_both = form == InputForm::kBoth});
  return normed;
}

void Stream::peek(AddNormArgs args, int rows) const {
  args.branch = branch(rows);
  args.residual = residual(rows);
  args.peeks = true;
  args.branch_scale = branch_scale(args.starts_stream);
  backend_.ops.add_norm(args);
}

}  // namespace outrider
