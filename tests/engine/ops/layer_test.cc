// The ops chained into a decoder layer, with nothing between them that waits for the device.

#include "core/backend.h"
#include "tests/engine/ops/sequences.h"

namespace outrider {
namespace {

using Steps = std::vector<std::vector<Piece>>;

class TestLayer {
 public:
  static constexpr int kMaxRows = 160;

  explicit TestLayer(Rig& rig) : rig_(rig) {
    for (const Matrix& weight : {qkv_weight_, o_weight_, gate_up_weight_, down_weight_}) {
      rig.ops().prepare_linear(weight, rig.dtype(), kMaxRows);
    }
    rig.ops().prepare_attention(kHeads.queries(), kHeads.dim, kMaxRows);
  }

  TestBatch& batch() { return batch_; }

  // `batch` is batch().view(), or that with a larger max_span_rows.
  void enqueue(const Batch& batch) {
    Ops& ops = rig_.ops();
    const auto live = [&](const Matrix& matrix) { return matrix.top(batch.rows); };
    const auto add_norm = [&](bool starts_stream, const Matrix& out) {
      ops.add_norm({.branch = live(branch_),
                    .residual = live(residual_),
                    .starts_stream = starts_stream,
                    .weight = norm_,
                    .epsilon = kEpsilon,
                    .out = live(out)});
    };
    ops.embed({batch, embedding_, {0, TestBatch::kTokens}, live(branch_)});
    add_norm(true, normed_);
    ops.linear({live(normed_), qkv_weight_, live(qkv_)});
    ops.rope({.batch = batch,
              .qkv = live(qkv_),
              .q_norm = head_norm_,
              .k_norm = head_norm_,
              .epsilon = kEpsilon,
              .rotation = rotation_,
              .queries = live(queries_),
              .kv = pages_.layer()});
    ops.attention({batch, live(queries_), pages_.layer(), live(attended_)});
    ops.linear({live(attended_), o_weight_, live(branch_)});
    add_norm(false, normed_);
    ops.linear({live(normed_), gate_up_weight_, live(gate_up_)});
    ops.glu({live(gate_up_), live(gated_)});
    ops.linear({live(gated_), down_weight_, live(branch_)});
    add_norm(false, out_);
  }

  // Reads the output, and leaves it blank.
  Table take_output() {
    Table out = rig_.read(out_.top(batch_.rows()));
    rig_.clear(out_);
    return out;
  }

 private:
  static constexpr Heads kHeads = {2, 3, 32};
  static constexpr int kHidden = 136;
  static constexpr int kIntermediate = 200;
  static constexpr float kEpsilon = 1e-5F;

  Matrix weight(int rows, int cols, float scale) {
    return rig_.upload(rig_.random(rows, cols, scale));
  }
  Matrix activations(int cols, std::optional<DType> dtype = {}) {
    return rig_.blank(rig_.ops().padded_rows(kMaxRows), cols, dtype);
  }

  Rig& rig_;
  TestBatch batch_{rig_, kMaxRows};
  TestPages pages_{rig_, kHeads, {kMaxRows, 40, 40}};
  Matrix embedding_ = weight(TestBatch::kTokens, kHidden, 1);
  Matrix norm_ = weight(1, kHidden, 2);
  Matrix head_norm_ = weight(1, kHeads.dim, 2);
  Matrix rotation_ = rig_.upload(rotation_table(kMaxRows, kHeads.dim), DType::kFloat32);
  Matrix qkv_weight_ = weight(kHeads.qkv_cols(), kHidden, 0.2F);
  Matrix o_weight_ = weight(kHidden, kHeads.query_cols(), 0.2F);
  Matrix gate_up_weight_ = weight(2 * kIntermediate, kHidden, 0.2F);
  Matrix down_weight_ = weight(kHidden, kIntermediate, 0.1F);
  Matrix residual_ = activations(kHidden, DType::kFloat32);
  Matrix branch_ = activations(kHidden);
  Matrix normed_ = activations(kHidden);
  Matrix qkv_ = activations(kHeads.qkv_cols());
  Matrix queries_ = activations(kHeads.query_cols());
  Matrix attended_ = activations(kHeads.query_cols());
  Matrix gate_up_ = activations(2 * kIntermediate);
  Matrix gated_ = activations(kIntermediate);
  Matrix out_ = activations(kHidden);
};

// The outputs of one eager pass over three whole sequences, in a layer of their own. A new rig
// draws the same weights again.
class WholePass {
 public:
  WholePass(Device& device, Ops& ops, DType dtype) : out_(0, 0) {
    Rig rig(device, ops, dtype);
    TestLayer layer(rig);
    layer.batch().load({{0, 0, kFirstRows[1]}, {1, 0, 12}, {2, 0, 8}});
    layer.enqueue(layer.batch().view());
    out_ = layer.take_output();
  }

  void expect_in(Rig& rig, TestLayer& layer) const {
    const Table got = layer.take_output();
    const TestBatch& batch = layer.batch();
    for (int row = 0; row < batch.rows(); ++row) {
      if (!batch.live(row)) continue;
      rig.now_checking(concat("slot ", batch.slot(row), ", position ", batch.position(row)));
      rig.expect_same(got, row, out_[kFirstRows[batch.slot(row)] + batch.position(row)]);
    }
  }

 private:
  static constexpr int kFirstRows[] = {0, 140, 152};

  Table out_;
};

void run_eagerly(Rig& rig, TestLayer& layer, const WholePass& whole, const Steps& steps) {
  for (const std::vector<Piece>& pieces : steps) {
    layer.batch().load(pieces);
    layer.enqueue(layer.batch().view());
    whole.expect_in(rig, layer);
  }
}

TEST_P(OpsTest, ALayerIsRowInvariant) {
  run_case("steps", [](Rig& rig) {
    const WholePass whole(rig.device(), rig.ops(), rig.dtype());
    TestLayer layer(rig);
    run_eagerly(rig, layer, whole,
                {{{0, 0, 1}},
                 {{1, 0, 7}, {0, 1, 60}, padding(3)},
                 {{0, 100, 26}, {2, 0, 3}, {0, 61, 39}},
                 {padding(1), {2, 3, 5}, {1, 7, 5}, {0, 126, 5}},
                 {{0, 131, 1}},
                 {{0, 132, 8}}});
  });
}

TEST_P(OpsTest, AGraphFollowsItsInputsAndEqualsEagerWork) {
  run_case("replays", [](Rig& rig) {
    const WholePass whole(rig.device(), rig.ops(), rig.dtype());
    TestLayer layer(rig);
    run_eagerly(rig, layer, whole, {{{0, 0, 124}}});

    // Every step has 12 rows and 3 spans, and the first is all padding, as at start-up.
    const Steps steps = {{padding(12), padding(0), padding(0)},
                         {{0, 124, 4}, {1, 0, 4}, {2, 0, 4}},
                         {{2, 4, 4}, {0, 128, 3}, padding(5)},
                         {{1, 4, 1}, padding(11), padding(0)},
                         {{0, 135, 4}, {0, 131, 4}, {1, 5, 4}}};
    layer.batch().load(steps[0]);
    Batch captured = layer.batch().view();
    captured.max_span_rows = 4;
    const std::unique_ptr<Graph> graph = rig.device().capture([&] { layer.enqueue(captured); });
    rig.now_checking("before any replay");
    rig.expect_blank(layer.take_output(), 0);
    for (const std::vector<Piece>& pieces : steps) {
      layer.batch().load(pieces);
      graph->replay();
      whole.expect_in(rig, layer);
    }
  });
}

TEST(CpuOpsTest, TheThreadCountChangesNoBits) {
  const std::unique_ptr<Device> one_thread = make_device({.cpu_threads = 1});
  const WholePass whole(*one_thread, *make_ops(*one_thread), DType::kFloat32);
  for (const int threads : {2, 3, 7}) {
    const std::unique_ptr<Device> device = make_device({.cpu_threads = threads});
    const std::unique_ptr<Ops> ops = make_ops(*device);
    Rig rig(*device, *ops, DType::kFloat32);
    TestLayer layer(rig);
    run_eagerly(rig, layer, whole, {{{0, 0, 140}, {1, 0, 12}, {2, 0, 8}}});
    EXPECT_EQ(rig.verdict(), "") << threads << " threads";
  }
}

}  // namespace
}  // namespace outrider
