#include "engine/model/blocks/experts.h"

#include <algorithm>

namespace outrider {
namespace {

constexpr std::string_view kNumberMark = "{}";

bool is_stacked(const ExpertNames& names) { return names.gate == names.up; }

std::string tensor_name(const std::string& prefix, std::string_view pattern, int expert) {
  std::string name(pattern);
  if (const size_t mark = name.find(kNumberMark); mark != std::string::npos) {
    name.replace(mark, kNumberMark.size(), std::to_string(expert));
  }
  return prefix + name;
}

// With none in the checkpoint, the published one names what is missing.
const ExpertNames& find_layout(const ExpertsSpec& spec, const WeightSource& source,
                               const std::string& prefix) {
  const auto found = std::ranges::find_if(spec.layouts, [&](const ExpertNames& names) {
    return source.has(tensor_name(prefix, names.down, 0));
  });
  return found == spec.layouts.end() ? spec.layouts.front() : *found;
}

Range shifted(Range range, int by) { return {range.begin + by, range.end + by}; }

}  // namespace

Experts::Experts(const ExpertsSpec& spec, const ShardLoader& loader, const std::string& prefix)
    : renormalizes_(spec.renormalizes),
      has_shared_(spec.shared_width > 0),
      gating_(spec.gating),
      routing_{.experts = spec.experts + int{has_shared_}, .top_k = spec.top_k + int{has_shared_}} {
  const ExpertNames& names = find_layout(spec, loader.source, prefix);
  const int hidden = loader.config.hidden_size;
  const auto [own, routed_width] = loader.cut_inner(spec.width);
  const auto [shared, shared_width] = loader.cut_inner(spec.shared_width);
  const int width = std::max(routed_width, shared_width);
  WeightSpec router = whole_matrix(concat(prefix, names.router), spec.experts, hidden);
  router.rows = round_up(routing_.experts, kColumnUnit);

  WeightSpec gate_up{routing_.experts * 2 * width, hidden, {}, routing_.experts};
  WeightSpec down{routing_.experts * hidden, width, {}, routing_.experts};
  for (int expert = 0; expert < spec.experts; ++expert) {
    for (const int half : {0, 1}) {
      const std::string name = tensor_name(prefix, half == 0 ? names.gate : names.up, expert);
      TensorSlice slice = output_slice(name, spec.width, hidden, own, (2 * expert + half) * width);
      if (is_stacked(names)) {
        slice.shape = {spec.experts, 2 * spec.width, hidden};
        slice.rows = shifted(own, (2 * expert + half) * spec.width);
      }
      gate_up.slices.push_back(std::move(slice));
    }
    TensorSlice slice{tensor_name(prefix, names.down, expert),
                      {hidden, spec.width},
                      {0, hidden},
                      own,
                      expert * hidden};
    if (is_stacked(names)) {
      slice.shape = {spec.experts, hidden, spec.width};
      slice.rows = shifted(slice.rows, expert * hidden);
    }
    down.slices.push_back(std::move(slice));
  }
  if (has_shared_) {
    const std::string name = prefix + "mlp.shared_expert";
    const int last = spec.experts;
    router.slices.push_back(output_slice(name + "_gate.weight", 1, hidden, {0, 1}, last));
    for (const int half : {0, 1}) {
      gate_up.slices.push_back(
          output_slice(name + (half == 0 ? ".gate_proj.weight" : ".up_proj.weight"),
                       spec.shared_width, hidden, shared, (2 * last + half) * width));
    }
    down.slices.push_back({name + ".down_proj.weight",
                           {hidden, spec.shared_width},
                           {0, hidden},
                           shared,
                           last * hidden});
  }
  if (!names.scales.empty()) {
    scales_ =
        loader.source.load_floats(whole_vector(concat(prefix, names.scales), spec.experts), {});
  }
  router_weight_ = loader.source.load(router);
  gate_up_weight_ = loader.source.load_weight(gate_up);
  down_weight_ = loader.source.load_weight(down);
}

void Experts::take_workspace(Workspace& workspace) {
  routing_.rows = workspace.spec().completed_rows();
  routing_.choices = workspace.array<int32_t>(routing_.pairs());
  routing_.shares = workspace.array<float>(routing_.pairs());
  routing_.places = workspace.array<int32_t>(routing_.pairs());
  routing_.tiles = workspace.array<RowTile>(routing_.max_tiles());
  scores_ = workspace.matrix(routing_.rows, router_weight_.rows, DType::kFloat32);
  sorted_ = workspace.input_for(gate_up_weight_, routing_.sorted_rows());
  gate_up_ = workspace.matrix(routing_.sorted_rows(), gate_up_weight_.outputs());
  activated_ = workspace.input_for(down_weight_, routing_.sorted_rows());
}

void Experts::prepare(const BlockContext& context) {
  ops_ = &context.ops;
  tile_count_ = Buffer<int32_t>(context.device, 1);
  routing_.tile_count = tile_count_.data();
  ops_->prepare_linear(router_weight_, DType::kFloat32, routing_.rows);
  for (const Weight& weight : {gate_up_weight_, down_weight_}) {
    ops_->prepare_linear(weight, weight.dtype, routing_.sorted_rows());
  }
}

void Experts::run_routed(const Batch& batch, const Matrix& router_in, const Matrix& in,
                         const Matrix& partial) {
  Routing routing = routing_;
  routing.rows = batch.rows;
  const Matrix scores = scores_.top(batch.rows);
  const Activations sorted = sorted_.top(routing.sorted_rows());
  const Activations activated = activated_.top(routing.sorted_rows());
  ops_->linear({router_in, router_weight_, scores});
  ops_->route({batch, scores, renormalizes_, in, routing, sorted, gate_up_weight_, has_shared_,
               static_cast<const float*>(scales_.data)});
  ops_->gated_linear({.in = sorted.values,
                      .weight = gate_up_weight_,
                      .out = gate_up_.top(routing.sorted_rows()),
                      .in_fp8 = sorted.fp8,
                      .routing = routing,
                      .gating = gating_},
                     activated);
  ops_->linear({.in = activated.values,
                .weight = down_weight_,
                .out = sorted.values,
                .in_fp8 = activated.fp8,
                .routing = routing,
                .routed_before = true});
  ops_->combine({routing, sorted.values, partial});
}

}  // namespace outrider
