#include "engine/model/blocks/delta_net.h"

namespace outrider {
namespace {

// Gathers one rank's heads from stored tensors into a weight, one part after another.
class HeadGatherer {
 public:
  HeadGatherer(const DeltaNetSpec& spec, const ShardLoader& loader, std::string prefix)
      : all_(spec.heads),
        own_(shard_heads(all_.value_heads, all_.key_heads, loader.shard.rank, loader.shard.ranks)),
        is_grouped_(spec.is_grouped_by_key_head),
        hidden_(loader.config.hidden_size),
        prefix_(std::move(prefix)) {}

  DeltaHeads heads() const {
    return {own_.kv.size(), own_.query.size(), all_.key_dim, all_.value_dim};
  }
  Range value_cols() const {
    return {own_.query.begin * all_.value_dim, own_.query.end * all_.value_dim};
  }

  WeightSpec projection() const {
    WeightSpec spec{0, hidden_};
    if (!is_grouped_) {
      add_convolved(spec, "in_proj_qkv.weight", {all_.conv_cols(), hidden_});
      add(spec, "in_proj_z.weight", {all_.value_cols(), hidden_}, value_cols());
      return spec;
    }
    const std::string name = "in_proj_qkvz.weight";
    const std::vector<int64_t> shape = {all_.conv_cols() + all_.value_cols(), hidden_};
    const int values = all_.group() * all_.value_dim;
    const int group_rows = 2 * all_.key_dim + 2 * values;
    for (const int offset : {0, all_.key_dim}) {
      for (int head = own_.kv.begin; head < own_.kv.end; ++head) {
        const int first = head * group_rows + offset;
        add(spec, name, shape, {first, first + all_.key_dim});
      }
    }
    for (const int offset : {2 * all_.key_dim, 2 * all_.key_dim + values}) {
      add_grouped(spec, name, shape, offset, all_.value_dim);
    }
    return spec;
  }

  WeightSpec gates() const {
    WeightSpec spec{0, hidden_};
    if (is_grouped_) {
      for (const int offset : {0, all_.group()}) {
        add_grouped(spec, "in_proj_ba.weight", {int64_t{2} * all_.value_heads, hidden_}, offset, 1);
      }
    } else {
      for (const char* name : {"in_proj_b.weight", "in_proj_a.weight"}) {
        add(spec, name, {all_.value_heads, hidden_}, own_.query);
      }
    }
    spec.rows = heads().gate_cols();
    return spec;
  }

  WeightSpec convolution() const {
    WeightSpec spec{0, kConvTaps};
    add_convolved(spec, "conv1d.weight", {all_.conv_cols(), 1, kConvTaps});
    return spec;
  }

  WeightSpec by_value_head(const char* name) const {
    return {1, own_.query.size(), {{prefix_ + name, {all_.value_heads}, {0, 1}, own_.query}}};
  }

 private:
  void add(WeightSpec& spec, const std::string& name, const std::vector<int64_t>& shape,
           Range rows) const {
    spec.slices.push_back({prefix_ + name, shape, rows, {0, spec.cols}, spec.rows});
    spec.rows += rows.size();
  }

  // From all the queries, all the keys and all the values.
  void add_convolved(WeightSpec& spec, const std::string& name,
                     const std::vector<int64_t>& shape) const {
    for (const int first : {0, all_.key_cols()}) {
      add(spec, name, shape,
          {first + own_.kv.begin * all_.key_dim, first + own_.kv.end * all_.key_dim});
    }
    const int first = 2 * all_.key_cols();
    add(spec, name, shape, {first + value_cols().begin, first + value_cols().end});
  }

  // Each value head has `rows_each` rows, from `offset` on among those of its key head.
  void add_grouped(WeightSpec& spec, const std::string& name, const std::vector<int64_t>& shape,
                   int offset, int rows_each) const {
    const int group_rows = static_cast<int>(shape.front()) / all_.key_heads;
    for (int head = own_.query.begin; head < own_.query.end; ++head) {
      const int first = head / all_.group() * group_rows + offset + head % all_.group() * rows_each;
      add(spec, name, shape, {first, first + rows_each});
    }
  }

  DeltaHeads all_;
  HeadShard own_;
  bool is_grouped_;
  int hidden_;
  std::string prefix_;
};

}  // namespace

DeltaNet::DeltaNet(const DeltaNetSpec& spec, const ShardLoader& loader, const std::string& prefix) {
  constexpr float kSlowLogRate = -4;  // so that a made-up state remembers more than a page
  const std::string name = prefix + "linear_attn.";
  const HeadGatherer gatherer(spec, loader, name);
  WeightSource& source = loader.source;
  projection_weight_ = source.load_weight(gatherer.projection());
  gates_weight_ = source.load(gatherer.gates());
  output_weight_ = loader.by_inputs(name + "out_proj.weight", spec.heads.value_cols(),
                                    gatherer.value_cols(), gatherer.value_cols().size());
  const auto floats = [&](const WeightSpec& vector, float made_up) {
    return static_cast<const float*>(source.load_floats(vector, {.made_up = made_up}).data);
  };
  args_ = {.state = {.heads = gatherer.heads()},
           .conv = source.load(gatherer.convolution()),
           .log_rate = floats(gatherer.by_value_head("A_log"), kSlowLogRate),
           .step_bias = floats(gatherer.by_value_head("dt_bias"), 0),
           .norm = floats(whole_vector(name + "norm.weight", spec.heads.value_dim), 1),
           .epsilon = loader.config.norm_epsilon};
}

void DeltaNet::take_workspace(Workspace& workspace) {
  const int rows = workspace.spec().max_rows;
  args_.projected = workspace.matrix(rows, projection_weight_.rows);
  args_.gates = workspace.matrix(rows, gates_weight_.rows);
  args_.out = workspace.input_for(output_weight_, rows);
  args_.scratch_bytes = delta_net_scratch_bytes(args_.state.heads, rows);
  args_.scratch = workspace.array<std::byte>(args_.scratch_bytes);
}

void DeltaNet::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  for (const Weight& weight : weights()) {
    ops_->prepare_linear(weight, weight.dtype, context.spec.max_rows);
  }
}

void DeltaNet::attach_state(const StateLayer& state, const StateRuns& runs) {
  args_.state = state;
  runs_ = &runs;
}

void DeltaNet::store(const Batch& batch, const Activations& in) {
  ensure(runs_ != nullptr, "the recurrent states were not allocated");
  DeltaNetArgs args = args_;
  args.runs = *runs_;
  args.is_settled = batch.settled;
  args.projected = args.projected.top(batch.rows);
  args.gates = args.gates.top(batch.rows);
  args.out = args.out.top(batch.rows);
  ops_->linear_pair({in.values, projection_weight_, args.projected, in.fp8},
                    {in.values, gates_weight_, args.gates});
  ops_->delta_net(args);
}

void DeltaNet::mix(const Batch& batch, const Matrix& partial) {
  ops_->linear({args_.out.values.top(batch.rows), output_weight_, partial, args_.out.fp8});
}

}  // namespace outrider
