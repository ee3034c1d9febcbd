#pragma once

#include <span>

#include "engine/cache/state_cache.h"
#include "engine/model/layer.h"
#include "engine/model/stream.h"

namespace outrider {

// Asks for a copy of every row's residual stream after some number of layers.
struct Tap {
  int layers = 0;
  Matrix norm;  // optional, applied on the way
  float epsilon = 0;
  Matrix out;
  int out_column = 0;
};

// One trip through the layers. It starts from the rows that the caller has put in the stream's
// branch, and the caller must have enqueued Stream::embed after whatever writes the batch.
struct Pass {
  Batch batch;  // the rows whose keys and values every layer stores
  // The leading rows whose output is wanted. The others stop once all their keys and values
  // are stored and their taps filled.
  Batch wanted;
  const int32_t* horizon = nullptr;  // these two as in Batch
  const int32_t* window_position = nullptr;
  // The first layer's input, if the caller has made that and started the stream itself.
  Matrix first_input;
  bool context_only = false;  // no row is wanted, so the last layer makes no queries
  std::span<const Tap> taps;
};

// The layers of a target or of a draft head on one rank, with their activations and KV cache.
class LayerStack {
 public:
  // The activations lie in `lent` if they fit, and then last only until the lender next runs.
  LayerStack(const Backend& backend, const ModelSpec& spec, std::span<const Layer> layers,
             std::span<std::byte> lent = {});

  struct ActivationBytes {
    size_t stream;
    size_t scratch;

    size_t total() const { return stream + scratch; }
  };
  // `ops` as in Workspace. It resets the blocks' workspace: not for layers in use.
  static ActivationBytes activation_bytes(const ModelSpec& spec, const ModelShard& shard,
                                          std::span<const Layer> layers, const Ops* ops);
  static std::vector<KvShape> kv_shapes(const ModelSpec& spec, std::span<const Layer> layers);
  // Of one sequence's recurrent state; 0 if no layer has one.
  static size_t state_bytes(const ModelSpec& spec, std::span<const Layer> layers);

  size_t kv_bytes_per_token() const { return bytes_per_token(kv_shapes_); }
  SlidingKv sliding_kv() const { return outrider::sliding_kv(kv_shapes_); }
  void allocate_kv(int pages, PageTable table, PagePool sliding = {});  // as in KvCache
  // In its place, for layers whose kv_source is a layer of `owner`.
  void borrow_kv(const LayerStack& owner);
  // The layers go on using the result.
  std::unique_ptr<StateCache> allocate_states(const ModelSpec& spec, int count);

  Stream& stream() { return stream_; }
  // The blocks' workspace, which others may use between two passes.
  std::span<std::byte> scratch() const { return activations_.last(bytes_.scratch); }
  // A matrix of the model's dtype that can be given to Ops::linear.
  MatrixBuffer make_activations(int rows, int cols) const;

  void forward(Pass pass);
  // Stores keys and values in every layer, all from the same input.
  void store_context(const Batch& batch, const Activations& in);

 private:
  // How many layers all of a pass's rows have to go through to the end.
  int layers_for_all_rows(const Pass& pass) const;
  void finish_layer(const Layer& layer, const Batch& batch);
  void fill_taps(const Pass& pass, int layers) const;

  Backend backend_;
  DType dtype_;
  std::span<const Layer> layers_;
  std::vector<KvShape> kv_shapes_;
  RotationTables rotations_;
  ActivationBytes bytes_;
  Memory memory_;  // unless it is lent
  std::span<std::byte> activations_;
  Stream stream_;
  KvCache kv_;
};

}  // namespace outrider
