#include "engine/model/layer_stack.h"

#include "engine/model/rotation.h"

namespace outrider {
namespace {

Matrix rows_from(const Matrix& matrix, int first) {
  return matrix.slice(first, matrix.rows - first);
}

}  // namespace

LayerStack::LayerStack(const Backend& backend, const ModelSpec& spec,
                       std::span<const LayerWeights> layers)
    : backend_(backend),
      spec_(spec),
      shard_(spec.shard(backend.communicator)),
      layers_(layers),
      rotation_(make_rotation_table(backend.device, spec.config.rope, spec.config.head_dim,
                                    spec.max_positions)),
      residual_(backend.device, DType::kFloat32, spec.max_rows, spec.config.hidden_size),
      branch_(make_activations(spec.max_rows, spec.config.hidden_size)),
      normed_(make_activations(spec.max_rows, spec.config.hidden_size)),
      qkv_(make_activations(spec.max_rows, shard_.qkv_width())),
      queries_(make_activations(spec.completed_rows(), shard_.query_width)),
      attended_(make_activations(spec.completed_rows(), shard_.query_width)),
      gate_up_(make_activations(spec.completed_rows(), 2 * shard_.intermediate_width)),
      activated_(make_activations(spec.completed_rows(), shard_.intermediate_width)) {
  for (const LayerWeights& layer : layers) {
    for (const Matrix& weight : {layer.qkv, layer.output, layer.gate_up, layer.down}) {
      backend.ops.prepare_linear(weight, spec.origin.dtype, spec.completed_rows());
    }
  }
  backend.ops.prepare_attention(shard_.heads.query.size(), spec.config.head_dim,
                                spec.max_positions);
}

size_t LayerStack::workspace_bytes(const ModelSpec& spec, const ModelShard& shard) {
  const size_t hidden = spec.config.hidden_size;
  const size_t values = spec.max_rows * (2 * hidden + shard.qkv_width()) +
                        spec.completed_rows() *
                            (size_t{2} * shard.query_width + size_t{3} * shard.intermediate_width);
  return values * size_of(spec.origin.dtype) + spec.max_rows * hidden * sizeof(float) +
         sizeof(float) * spec.max_positions * spec.config.head_dim;
}

MatrixBuffer LayerStack::make_activations(int rows, int cols) const {
  return {backend_.device, spec_.origin.dtype, backend_.ops.padded_rows(rows), cols};
}

void LayerStack::allocate_kv(int pages, PageTable table) {
  kv_ = KvCache(backend_.device, spec_.kv_shape(shard_), pages, table);
}

void LayerStack::prepare_store_kv() {
  for (const LayerWeights& layer : layers_) {
    backend_.ops.prepare_linear(rows_from(layer.qkv, shard_.query_width), spec_.origin.dtype,
                                spec_.max_rows);
  }
}

// One rank holds each token's row, and the others add zeros.
void LayerStack::embed(const Batch& batch, const Matrix& table) {
  ensure(batch.rows <= spec_.max_rows, "a batch of ", batch.rows, " rows is too large");
  backend_.ops.embed({batch, table, shard_.vocab, branch(batch.rows)});
  backend_.communicator.all_reduce(branch(batch.rows));
}

Matrix LayerStack::add_norm(const Matrix& weight, int rows, bool starts_stream) {
  backend_.ops.add_norm({.branch = branch(rows),
                         .residual = residual(rows),
                         .starts_stream = starts_stream,
                         .weight = weight,
                         .epsilon = spec_.config.norm_epsilon,
                         .out = normed_.top(rows)});
  return normed_.top(rows);
}

void LayerStack::peek(AddNormArgs args, int rows) const {
  args.branch = branch(rows);
  args.residual = residual(rows);
  args.peeks = true;
  backend_.ops.add_norm(args);
}

void LayerStack::project(int layer, const Batch& batch, const Matrix& in) {
  project_from(0, layer, batch, in);
}

void LayerStack::store_kv(int layer, const Batch& batch, const Matrix& in) {
  project_from(shard_.query_width, layer, batch, in);
}

void LayerStack::project_from(int first_output, int layer, const Batch& batch, const Matrix& in) {
  const LayerWeights& weights = layers_[layer];
  Matrix qkv = qkv_.top(batch.rows);
  Matrix queries = queries_.top(batch.rows);
  qkv.cols -= first_output;
  queries.cols -= first_output;
  Matrix bias = weights.qkv_bias;
  if (bias.present()) {
    bias = {static_cast<std::byte*>(bias.data) + first_output * size_of(bias.dtype), bias.dtype, 1,
            qkv.cols};
  }
  backend_.ops.linear({in, rows_from(weights.qkv, first_output), qkv});
  backend_.ops.rope({.batch = batch,
                     .qkv = qkv,
                     .bias = bias,
                     .q_norm = weights.q_norm,
                     .k_norm = weights.k_norm,
                     .epsilon = spec_.config.norm_epsilon,
                     .rotation = rotation_.view(),
                     .queries = queries,
                     .kv = kv_.layer(layer)});
}

void LayerStack::complete(int layer, const Batch& batch) {
  Ops& ops = backend_.ops;
  const LayerWeights& weights = layers_[layer];
  const int rows = batch.rows;
  ops.attention({batch, queries_.top(rows), kv_.layer(layer), attended_.top(rows)});
  ops.linear({attended_.top(rows), weights.output, branch(rows)});
  backend_.communicator.all_reduce(branch(rows));

  ops.gated_linear({add_norm(weights.mlp_norm, rows), weights.gate_up, gate_up_.top(rows)},
                   activated_.top(rows));
  ops.linear({activated_.top(rows), weights.down, branch(rows)});
  backend_.communicator.all_reduce(branch(rows));
}

}  // namespace outrider
