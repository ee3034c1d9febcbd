#include "engine/model/layer_stack.h"

#include <algorithm>

namespace outrider {
namespace {

std::vector<Block*> blocks_of(std::span<const Layer> layers) {
  std::vector<Block*> blocks;
  for (const Layer& layer : layers) {
    for (Block* block : layer.blocks()) blocks.push_back(block);
  }
  return blocks;
}

// Gives each block the whole of `empty`, and returns the most bytes that any took.
size_t share_workspace(std::span<const Layer> layers, const Workspace& empty) {
  size_t bytes = 0;
  for (Block* block : blocks_of(layers)) {
    Workspace workspace = empty;
    block->take_workspace(workspace);
    bytes = std::max(bytes, workspace.used_bytes());
  }
  return bytes;
}

std::vector<StateLayer> state_shapes(const ModelSpec& spec, std::span<const Layer> layers) {
  std::vector<StateLayer> shapes;
  for (const Layer& layer : layers) {
    shapes.push_back(
        {layer.mixer->state_heads(), spec.origin.dtype, ring_rows_for(spec.max_decode_rows)});
  }
  return shapes;
}

}  // namespace

LayerStack::LayerStack(const Backend& backend, const ModelSpec& spec, std::span<const Layer> layers,
                       std::span<std::byte> lent)
    : backend_(backend),
      dtype_(spec.origin.dtype),
      layers_(layers),
      kv_shapes_(kv_shapes(spec, layers)),
      rotations_(backend.device, spec.config, spec.max_positions),
      bytes_(activation_bytes(spec, spec.shard(backend.communicator), layers, &backend.ops)),
      memory_(bytes_.total() <= lent.size() ? Memory() : backend.device.allocate(bytes_.total())),
      activations_(memory_ ? static_cast<std::byte*>(memory_.get()) : lent.data(), bytes_.total()),
      stream_(backend, spec, activations_.data()) {
  share_workspace(layers, {spec, &backend.ops, scratch().data()});
  const std::vector<Block*> blocks = blocks_of(layers);
  for (size_t i = 0; i < blocks.size(); ++i) {
    const Weight next = i + 1 < blocks.size() ? blocks[i + 1]->weights().front() : Weight();
    blocks[i]->prepare({backend.device, backend.ops, spec, rotations_, stream_.embedded(),
                        next.is_plain() ? next.matrix() : Matrix()});
  }
}

LayerStack::ActivationBytes LayerStack::activation_bytes(const ModelSpec& spec,
                                                         const ModelShard& shard,
                                                         std::span<const Layer> layers,
                                                         const Ops* ops) {
  Workspace logits(spec, ops);
  if (spec.holds_logits) logits.matrix(spec.max_logit_rows, shard.vocab_width, DType::kFloat32);
  return {Stream::workspace_bytes(spec, ops),
          std::max(share_workspace(layers, {spec, ops}), logits.used_bytes())};
}

std::vector<KvShape> LayerStack::kv_shapes(const ModelSpec& spec, std::span<const Layer> layers) {
  std::vector<KvShape> shapes;
  for (const Layer& layer : layers) {
    shapes.push_back(layer.mixer->cache_shape());
    shapes.back().is_fp8 = spec.has_fp8_kv;
  }
  return shapes;
}

void LayerStack::allocate_kv(int pages, PageTable table, PagePool sliding) {
  kv_ = KvCache(backend_.device, kv_shapes_, {pages, table}, sliding);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    Mixer& mixer = *layers_[index].mixer;
    mixer.attach(kv_.layer(mixer.kv_source().value_or(index)));
  }
}

void LayerStack::borrow_kv(const LayerStack& owner) {
  for (const Layer& layer : layers_) {
    if (const auto source = layer.mixer->kv_source()) layer.mixer->attach(owner.kv_.layer(*source));
  }
}

size_t LayerStack::state_bytes(const ModelSpec& spec, std::span<const Layer> layers) {
  return bytes_per_state(state_shapes(spec, layers));
}

std::unique_ptr<StateCache> LayerStack::allocate_states(const ModelSpec& spec, int count) {
  auto states = std::make_unique<StateCache>(backend_.device, state_shapes(spec, layers_), count,
                                             spec.max_slots);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    layers_[index].mixer->attach_state(states->layer(index), states->runs());
  }
  return states;
}

MatrixBuffer LayerStack::make_activations(int rows, int cols) const {
  return {backend_.device, dtype_, backend_.ops.padded_rows(rows), cols};
}

int LayerStack::layers_for_all_rows(const Pass& pass) const {
  int count = static_cast<int>(layers_.size()) - 1;
  while (count > 0 && layers_[count].mixer->kv_source()) --count;
  return pass.taps.empty() ? count : std::max(count, pass.taps.back().layers);
}

void LayerStack::forward(Pass pass) {
  pass.batch.settled = pass.wanted.settled = true;
  const int count = static_cast<int>(layers_.size());
  const int for_all_rows = layers_for_all_rows(pass);
  Batch batch = pass.batch;
  for (int index = 0; index < count; ++index) {
    const Layer& layer = layers_[index];
    fill_taps(pass, index);
    Activations in{pass.first_input};
    if (index > 0) {
      in = stream_.join(layer.mixer_norm, batch.rows, layer.mixer->input_form());
    } else if (!in.values.present()) {
      in = stream_.start(layer.mixer_norm, batch.rows, layer.mixer->input_form());
    }
    if (index + 1 == count && pass.context_only) return layer.mixer->store_context(batch, in);
    layer.mixer->store(batch, in);

    if (index == for_all_rows) batch = pass.wanted;
    if (batch.rows == 0) break;
    batch.horizon = pass.horizon;
    batch.window_position = pass.window_position;
    layer.mixer->mix(batch, stream_.branch(batch.rows));
    stream_.reduce(batch.rows);
    stream_.end_branch(layer.mixer_post_norm);
    finish_layer(layer, batch);
  }
  fill_taps(pass, count);
}

// The blocks that work on each row alone.
void LayerStack::finish_layer(const Layer& layer, const Batch& batch) {
  const auto run = [&](FeedForward& block, const Matrix& norm) {
    block.run(batch, stream_.join(norm, batch.rows, block.input_form()),
              stream_.branch(batch.rows));
  };
  const auto feed_forward = [&] {
    run(*layer.feed_forward, layer.feed_forward_norm);
    stream_.reduce(batch.rows);
  };
  layer.parallel_experts ? layer.parallel_experts->run(batch, stream_, feed_forward)
                         : feed_forward();
  if (!layer.embedding_gate) return stream_.end_branch(layer.feed_forward_post_norm, layer.scale);
  stream_.end_branch(layer.feed_forward_post_norm);
  run(*layer.embedding_gate, {});
  stream_.end_branch(layer.embedding_post_norm, layer.scale);
}

void LayerStack::store_context(const Batch& batch, const Activations& in) {
  for (const Layer& layer : layers_) layer.mixer->store_context(batch, in);
}

void LayerStack::fill_taps(const Pass& pass, int layers) const {
  for (const Tap& tap : pass.taps) {
    if (tap.layers != layers) continue;
    stream_.peek({.starts_stream = layers == 0,
                  .weight = tap.norm,
                  .epsilon = tap.epsilon,
                  .out = tap.out.top(pass.batch.rows),
                  .out_column = tap.out_column},
                 pass.batch.rows);
  }
}

}  // namespace outrider
