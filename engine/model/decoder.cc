#include "engine/model/decoder.h"

#include "engine/model/rotation.h"

namespace outrider {

Decoder::Decoder(const Backend& backend, const DecoderSpec& spec)
    : backend_(backend),
      spec_(spec),
      shard_(shard_model(spec.config, spec.vocab_size, backend.communicator.rank(),
                         backend.communicator.size())),
      weights_(load_weights(spec.origin, spec.config, shard_, &backend.device)),
      rotation_(make_rotation_table(backend.device, spec.config.rope, spec.config.head_dim,
                                    spec.max_positions)) {
  Ops& ops = backend.ops;
  const DType dtype = spec.origin.dtype;
  const int hidden = spec.config.hidden_size;
  const int rows = ops.padded_rows(spec.max_rows);
  residual_ = MatrixBuffer(backend.device, DType::kFloat32, rows, hidden);
  branch_ = MatrixBuffer(backend.device, dtype, rows, hidden);
  normed_ = MatrixBuffer(backend.device, dtype, rows, hidden);
  qkv_ = MatrixBuffer(backend.device, dtype, rows, shard_.qkv_width());
  queries_ = MatrixBuffer(backend.device, dtype, rows, shard_.query_width);
  attended_ = MatrixBuffer(backend.device, dtype, rows, shard_.query_width);
  gate_up_ = MatrixBuffer(backend.device, dtype, rows, 2 * shard_.intermediate_width);
  activated_ = MatrixBuffer(backend.device, dtype, rows, shard_.intermediate_width);

  const LayerWeights& layer = weights_.layers.front();
  for (const Matrix& weight : {layer.qkv, layer.output, layer.gate_up, layer.down}) {
    ops.prepare_linear(weight, dtype, spec.max_rows);
  }
  ops.prepare_linear(weights_.head, DType::kFloat32, spec.max_logit_rows);
  ops.prepare_attention(shard_.heads.query.size(), spec.config.head_dim, spec.max_positions);
}

KvShape Decoder::kv_shape(const DecoderSpec& spec, const ModelShard& shard) {
  return {spec.config.layers, shard.heads.kv.size(), spec.config.head_dim, spec.origin.dtype};
}

size_t Decoder::workspace_bytes(const DecoderSpec& spec, const ModelShard& shard) {
  const size_t hidden = spec.config.hidden_size;
  const size_t values =
      2 * hidden + shard.qkv_width() + 2 * shard.query_width + 3 * shard.intermediate_width;
  return spec.max_rows * (values * size_of(spec.origin.dtype) + hidden * sizeof(float)) +
         sizeof(float) * spec.max_positions * spec.config.head_dim;
}

void Decoder::allocate_kv(int pages, PageTable table) {
  kv_ = KvCache(backend_.device, kv_shape(spec_, shard_), pages, table);
}

void Decoder::forward(const Batch& batch) {
  ensure(batch.rows <= spec_.max_rows, "a batch of ", batch.rows, " rows is too large");
  rows_ = batch.rows;
  const Matrix branch = branch_.top(batch.rows);
  // One rank holds each token's embedding, and the others add zeros.
  backend_.ops.embed(
      {.batch = batch, .table = weights_.embedding, .ids = shard_.vocab, .out = branch});
  backend_.communicator.all_reduce(branch);
  for (int layer = 0; layer < spec_.config.layers; ++layer) {
    const LayerWeights& weights = weights_.layers[layer];
    add_norm(weights.attention_norm, batch.rows, layer == 0);
    attend(layer, batch);
    add_norm(weights.mlp_norm, batch.rows);
    feed_forward(weights, batch.rows);
  }
}

void Decoder::add_norm(const Matrix& weight, int rows, bool starts_stream) {
  backend_.ops.add_norm({.branch = branch_.top(rows),
                         .residual = residual_.top(rows),
                         .starts_stream = starts_stream,
                         .weight = weight,
                         .epsilon = spec_.config.norm_epsilon,
                         .out = normed_.top(rows)});
}

void Decoder::attend(int layer, const Batch& batch) {
  Ops& ops = backend_.ops;
  const LayerWeights& weights = weights_.layers[layer];
  const int rows = batch.rows;
  ops.linear({normed_.top(rows), weights.qkv, qkv_.top(rows)});
  ops.rope({.batch = batch,
            .qkv = qkv_.top(rows),
            .bias = weights.qkv_bias,
            .q_norm = weights.q_norm,
            .k_norm = weights.k_norm,
            .epsilon = spec_.config.norm_epsilon,
            .rotation = rotation_.view(),
            .queries = queries_.top(rows),
            .kv = kv_.layer(layer)});
  ops.attention({batch, queries_.top(rows), kv_.layer(layer), attended_.top(rows)});
  ops.linear({attended_.top(rows), weights.output, branch_.top(rows)});
  backend_.communicator.all_reduce(branch_.top(rows));
}

void Decoder::feed_forward(const LayerWeights& weights, int rows) {
  Ops& ops = backend_.ops;
  ops.linear({normed_.top(rows), weights.gate_up, gate_up_.top(rows)});
  ops.swiglu({gate_up_.top(rows), activated_.top(rows)});
  ops.linear({activated_.top(rows), weights.down, branch_.top(rows)});
  backend_.communicator.all_reduce(branch_.top(rows));
}

void Decoder::logits(const Matrix& out, const int32_t* select) {
  const int rows = select != nullptr ? rows_ : out.rows;
  backend_.ops.add_norm({.branch = branch_.top(rows),
                         .residual = residual_.top(rows),
                         .weight = weights_.final_norm,
                         .epsilon = spec_.config.norm_epsilon,
                         .out = normed_.top(out.rows),
                         .select = select});
  backend_.ops.linear({normed_.top(out.rows), weights_.head, out});
}

}  // namespace outrider
