#include "engine/draft/heads/convolved_layer.h"

#include "engine/draft/heads/block_convolution.h"

namespace outrider {
namespace {

// The two convolutions around one sublayer. One GEMM of the sublayer's normed input gives the
// per-row part of both filters. The second convolution is linear in the sublayer's output, so each
// rank applies it to its own partial sum, before the all-reduce.
class Convolutions {
 public:
  Convolutions(const HeadConfig& config, const ShardLoader& loader, const std::string& prefix)
      : taps_(config.convolution.taps),
        group_size_(config.convolution.group_size),
        block_rows_(config.block_rows) {
    const int hidden = loader.config.hidden_size;
    const int outputs = 2 * taps_ * (hidden / group_size_);
    base_ = loader.source.load(
        {2 * taps_,
         hidden,
         {{prefix + "base_kernel", {2, taps_, hidden}, {0, 2 * taps_}, {0, hidden}}}});
    WeightSpec projection = whole_matrix(prefix + "kernel_projection.weight", outputs, hidden);
    projection.rows = round_up(outputs, kColumnUnit);
    projection_ = loader.source.load(projection);
  }

  std::vector<Weight> before(std::vector<Weight> weights) const {
    weights.insert(weights.begin(), projection_);
    return weights;
  }

  void take_workspace(Workspace& workspace, Block& sublayer) {
    sublayer.take_workspace(workspace);
    const int rows = workspace.spec().completed_rows();
    delta_ = workspace.matrix(rows, projection_.rows);
    input_ = workspace.input_for(sublayer.weights().front(), rows);
    output_ = workspace.matrix(rows, base_.cols);
  }

  void prepare(const BlockContext& context, Block& sublayer) {
    sublayer.prepare(context);
    device_ = &context.device;
    ops_ = &context.ops;
    ops_->prepare_linear(projection_, projection_.dtype, context.spec.completed_rows());
  }

  // Returns the sublayer's input.
  Activations enter(const Matrix& normed) {
    const Activations input = input_.top(normed.rows);
    ops_->linear({normed, projection_, delta_.top(normed.rows)});
    convolve(0, normed, input);
    return input;
  }
  // Where the sublayer is to write.
  Matrix output(int rows) const { return output_.top(rows); }
  void leave(const Matrix& partial) { convolve(1, output(partial.rows), {partial}); }

 private:
  void convolve(int side, const Matrix& in, const Activations& out) {
    convolve_blocks(*device_, {.in = in,
                               .base = base_.slice(side * taps_, taps_),
                               .delta = delta_.top(in.rows),
                               .delta_column = side * taps_ * (in.cols / group_size_),
                               .group_size = group_size_,
                               .block_rows = block_rows_,
                               .out = out});
  }

  int taps_;
  int group_size_;
  int block_rows_;
  Matrix base_;        // [2 * taps, hidden]: the input's filter, then the output's
  Matrix projection_;  // [2 * taps * groups or more, hidden]

  Device* device_ = nullptr;
  Ops* ops_ = nullptr;
  Matrix delta_;
  Activations input_;
  Matrix output_;
};

// What wrapping a Mixer and a FeedForward have in common.
template <class Sublayer>
class Convolved : public Sublayer {
 public:
  Convolved(std::unique_ptr<Sublayer> inner, const Convolutions& convolutions)
      : inner_(std::move(inner)), convolutions_(convolutions) {}

  std::vector<Weight> weights() const override { return convolutions_.before(inner_->weights()); }
  void take_workspace(Workspace& workspace) override {
    convolutions_.take_workspace(workspace, *inner_);
  }
  void prepare(const BlockContext& context) override { convolutions_.prepare(context, *inner_); }
  InputForm input_form() const override { return InputForm::kPlain; }

 protected:
  std::unique_ptr<Sublayer> inner_;
  Convolutions convolutions_;
};

class ConvolvedMixer final : public Convolved<Mixer> {
 public:
  using Convolved::Convolved;

  KvShape cache_shape() const override { return inner_->cache_shape(); }
  void attach(const KvLayer& cache) override { inner_->attach(cache); }
  void store(const Batch& batch, const Activations& in) override {
    inner_->store(batch, convolutions_.enter(in.values));
  }
  void store_context(const Batch& batch, const Activations& in) override {
    inner_->store_context(batch, in);
  }
  void mix(const Batch& batch, const Matrix& partial) override {
    inner_->mix(batch, convolutions_.output(partial.rows));
    convolutions_.leave(partial);
  }
};

class ConvolvedFeedForward final : public Convolved<FeedForward> {
 public:
  using Convolved::Convolved;

  void run(const Batch& batch, const Activations& in, const Matrix& partial) override {
    inner_->run(batch, convolutions_.enter(in.values), convolutions_.output(partial.rows));
    convolutions_.leave(partial);
  }
};

}  // namespace

void add_convolutions(Layer& layer, const HeadConfig& config, const ShardLoader& loader,
                      const std::string& prefix) {
  layer.mixer = std::make_unique<ConvolvedMixer>(
      std::move(layer.mixer), Convolutions(config, loader, prefix + "attention_conv."));
  layer.feed_forward = std::make_unique<ConvolvedFeedForward>(
      std::move(layer.feed_forward), Convolutions(config, loader, prefix + "mlp_conv."));
}

}  // namespace outrider
