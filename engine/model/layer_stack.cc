#include "engine/model/layer_stack.h"

#include <algorithm>

#include "engine/model/rotation.h"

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

LayerStack::LayerStack(const Backend& backend, const ModelSpec& spec, std::span<const Layer> layers)
    : backend_(backend),
      dtype_(spec.origin.dtype),
      layers_(layers),
      rotation_(make_rotation_table(backend.device, spec.config.rope, spec.config.rotated_dim(),
                                    spec.max_positions)),
      stream_(backend, spec),
      workspace_(backend.device.allocate(share_workspace(layers, {spec, &backend.ops}))) {
  share_workspace(layers, {spec, &backend.ops, workspace_.get()});
  for (Block* block : blocks_of(layers))
    block->prepare({backend.device, backend.ops, spec, rotation_.view()});
}

size_t LayerStack::workspace_bytes(const ModelSpec& spec, std::span<const Layer> layers) {
  const size_t rotation_bytes = sizeof(float) * spec.max_positions * spec.config.rotated_dim();
  return Stream::workspace_bytes(spec) + share_workspace(layers, {spec, nullptr}) + rotation_bytes;
}

std::vector<KvShape> LayerStack::kv_shapes(std::span<const Layer> layers) {
  std::vector<KvShape> shapes;
  for (const Layer& layer : layers) shapes.push_back(layer.mixer->cache_shape());
  return shapes;
}

void LayerStack::allocate_kv(int pages, PageTable table) {
  kv_ = KvCache(backend_.device, kv_shapes(layers_), pages, table);
  for (int index = 0; index < std::ssize(layers_); ++index) {
    layers_[index].mixer->attach(kv_.layer(index));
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

void LayerStack::forward(Pass pass) {
  pass.batch.settled = pass.wanted.settled = true;
  const int count = static_cast<int>(layers_.size());
  const bool taps_the_end = !pass.taps.empty() && pass.taps.back().layers == count;
  for (int index = 0; index < count; ++index) {
    const Layer& layer = layers_[index];
    const bool is_last = index + 1 == count;
    fill_taps(pass, index);
    Activations in{pass.first_input};
    if (index > 0) {
      in = stream_.join(layer.mixer_norm, pass.batch.rows, layer.mixer->input_form());
    } else if (!in.values.present()) {
      in = stream_.start(layer.mixer_norm, pass.batch.rows, layer.mixer->input_form());
    }
    if (is_last && pass.context_only) return layer.mixer->store_context(pass.batch, in);
    layer.mixer->store(pass.batch, in);

    Batch batch = is_last && !taps_the_end ? pass.wanted : pass.batch;
    if (batch.rows == 0) break;
    batch.horizon = pass.horizon;
    batch.window_position = pass.window_position;
    const Matrix partial = stream_.branch(batch.rows);
    layer.mixer->mix(batch, partial);
    stream_.reduce(batch.rows);

    in = stream_.join(layer.feed_forward_norm, batch.rows, layer.feed_forward->input_form());
    layer.feed_forward->run(batch, in, partial);
    stream_.reduce(batch.rows);
  }
  fill_taps(pass, count);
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
