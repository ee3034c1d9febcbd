#include "engine/model/stream.h"

namespace outrider {

float rounded_to(DType dtype, float value) {
  float stored = 0;
  from_float({&value, 1}, &stored, dtype);
  to_float(&stored, dtype, {&value, 1});
  return value;
}

float embedding_scale_of(const ModelSpec& spec) {
  const float scale = spec.config.embedding_scale;
  return spec.config.rounds_embedding_scale ? rounded_to(spec.origin.dtype, scale) : scale;
}

Stream::Buffers::Buffers(Workspace&& workspace) {
  const int rows = workspace.spec().max_rows;
  const int hidden = workspace.spec().config.hidden_size;
  residual = workspace.matrix(rows, hidden, DType::kFloat32);
  branch = workspace.matrix(rows, hidden);
  normed = workspace.matrix(rows, hidden);
  normed_fp8 = workspace.fp8_rows(rows, hidden);
  if (workspace.spec().config.layer_embedding_width > 0) embedded = workspace.matrix(rows, hidden);
  bytes = workspace.used_bytes();
}

Stream::Stream(const Backend& backend, const ModelSpec& spec, void* memory)
    : backend_(backend),
      shard_(spec.shard(backend.communicator)),
      max_rows_(spec.max_rows),
      epsilon_(spec.config.norm_epsilon),
      embedding_scale_(embedding_scale_of(spec)),
      branch_scale_(spec.config.branch_scale),
      buffers_({spec, &backend.ops, memory}) {}

size_t Stream::workspace_bytes(const ModelSpec& spec, const Ops* ops) {
  return Buffers({spec, ops}).bytes;
}

// In a table that is cut, one rank holds each token's row, and the others add zeros.
void Stream::look_up(const Batch& batch, const Matrix& table, const Matrix& out) const {
  backend_.ops.embed({batch, table, shard_.whole_embedding.value_or(shard_.vocab), out});
  if (!shard_.whole_embedding) backend_.communicator.all_reduce(out);
}

void Stream::embed(const Batch& batch, const Matrix& table) {
  ensure(batch.rows <= max_rows_, "a batch of ", batch.rows, " rows is too large");
  look_up(batch, table, branch(batch.rows));
  if (embedded().present()) backend_.ops.copy_rows(branch(batch.rows), embedded().top(batch.rows));
}

void Stream::reduce(int rows) { backend_.communicator.all_reduce(branch(rows)); }

Activations Stream::add_norm(const Matrix& norm, int rows, bool starts, InputForm form) {
  const Activations normed{buffers_.normed.top(rows),
                           form != InputForm::kPlain ? buffers_.normed_fp8 : Fp8Rows()};
  add_branch({.starts_stream = starts,
              .weight = norm,
              .epsilon = epsilon_,
              .out = normed.values,
              .out_fp8 = normed.fp8,
              .writes_both = form == InputForm::kBoth},
             rows);
  return normed;
}

void Stream::peek(AddNormArgs args, int rows) const {
  args.peeks = true;
  add_branch(args, rows);
}

void Stream::add_branch(AddNormArgs args, int rows) const {
  args.branch = branch(rows);
  args.residual = residual(rows);
  args.branch_scale = args.starts_stream ? embedding_scale_ : branch_scale_;
  if (!args.starts_stream) args.post_norm = post_norm_;
  backend_.ops.add_norm(args);
}

}  // namespace outrider
