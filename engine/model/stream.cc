#include "engine/model/stream.h"

namespace outrider {

Stream::Buffers::Buffers(Scratch&& scratch) {
  const int rows = scratch.spec().max_rows;
  const int hidden = scratch.spec().config.hidden_size;
  residual = scratch.matrix(rows, hidden, DType::kFloat32);
  branch = scratch.matrix(rows, hidden);
  normed = scratch.matrix(rows, hidden);
  bytes = scratch.used_bytes();
}

Stream::Stream(const Backend& backend, const ModelSpec& spec)
    : backend_(backend),
      vocab_(spec.shard(backend.communicator).vocab),
      max_rows_(spec.max_rows),
      epsilon_(spec.config.norm_epsilon),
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

Matrix Stream::add_norm(const Matrix& norm, int rows, bool starts) {
  const Matrix normed = buffers_.normed.top(rows);
  backend_.ops.add_norm({.branch = branch(rows),
                         .residual = residual(rows),
                         .starts_stream = starts,
                         .weight = norm,
                         .epsilon = epsilon_,
                         .out = normed});
  return normed;
}

void Stream::peek(AddNormArgs args, int rows) const {
  args.branch = branch(rows);
  args.residual = residual(rows);
  args.peeks = true;
  backend_.ops.add_norm(args);
}

}  // namespace outrider
