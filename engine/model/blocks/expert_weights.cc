#include "engine/model/blocks/expert_weights.h"

#include <algorithm>

#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr std::string_view kNumberMark = "{}";

Range shifted(Range range, int by) { return {range.begin + by, range.end + by}; }

// Says which parts of the stored tensors make up a rank's experts.
class ExpertSlicer {
 public:
  ExpertSlicer(const ExpertsSpec& spec, const ShardLoader& loader, const std::string& prefix,
               bool with_shared)
      : spec_(spec),
        prefix_(prefix),
        names_(find_layout(loader.source)),
        hidden_(loader.config.hidden_size),
        count_(spec.experts + int{with_shared}),
        routed_(loader.cut_inner(spec.width)),
        shared_(loader.cut_inner(spec.shared_width)),
        width_(std::max(routed_.width, with_shared ? shared_.width : 0)) {}

  const ExpertNames& names() const { return names_; }

  WeightSpec gate_up() const {
    WeightSpec weight{count_ * 2 * width_, hidden_, {}, count_};
    for (int expert = 0; expert < count_; ++expert) {
      for (const int half : {0, 1}) {
        weight.slices.push_back(gate_or_up(expert, half));
        weight.slices.back().to_row = (2 * expert + half) * width_;
      }
    }
    return weight;
  }

  WeightSpec down() const {
    WeightSpec weight{count_ * hidden_, width_, {}, count_};
    for (int expert = 0; expert < count_; ++expert) {
      weight.slices.push_back(down_of(expert));
      weight.slices.back().to_row = expert * hidden_;
    }
    return weight;
  }

  // These two are for interleaved experts, the only ones that have biases.
  WeightSpec gate_up_bias() const {
    WeightSpec bias{1, count_ * 2 * width_};
    for (int expert = 0; expert < spec_.experts; ++expert) {
      for (const int half : {0, 1}) {
        bias.slices.push_back({.name = concat(prefix_, names_.gate, "_bias"),
                               .shape = {spec_.experts, 2 * spec_.width},
                               .rows = {expert, expert + 1},
                               .cols = routed_.own,
                               .to_col = (2 * expert + half) * width_,
                               .col_stride = {2, half}});
      }
    }
    return bias;
  }

  WeightSpec down_bias() const {
    WeightSpec bias{1, count_ * hidden_};
    for (int expert = 0; expert < spec_.experts; ++expert) {
      bias.slices.push_back({.name = concat(prefix_, names_.down, "_bias"),
                             .shape = {spec_.experts, hidden_},
                             .rows = {expert, expert + 1},
                             .cols = {0, hidden_},
                             .to_col = expert * hidden_});
    }
    return bias;
  }

 private:
  std::string name_for(std::string_view pattern, int expert) const {
    std::string name(pattern);
    if (const size_t mark = name.find(kNumberMark); mark != std::string::npos) {
      name.replace(mark, kNumberMark.size(), std::to_string(expert));
    }
    return prefix_ + name;
  }

  // With none in the checkpoint, the published one names what is missing.
  const ExpertNames& find_layout(const WeightSource& source) const {
    const auto found = std::ranges::find_if(spec_.layouts, [&](const ExpertNames& names) {
      return source.has(name_for(names.down, 0));
    });
    return found == spec_.layouts.end() ? spec_.layouts.front() : *found;
  }

  bool is_stacked() const { return names_.gate == names_.up; }

  TensorSlice gate_or_up(int expert, int half) const {
    if (expert == spec_.experts) {
      return output_slice(
          concat(prefix_, kSharedExpertModule, half == 0 ? "gate" : "up", "_proj.weight"),
          spec_.shared_width, hidden_, shared_.own);
    }
    TensorSlice slice = output_slice(name_for(half == 0 ? names_.gate : names_.up, expert),
                                     spec_.width, hidden_, routed_.own);
    if (!is_stacked()) return slice;
    slice.shape = {spec_.experts, 2 * spec_.width, hidden_};
    slice.is_transposed = names_.is_transposed;
    if (names_.is_interleaved) slice.row_stride = {2, half};
    const int before = names_.is_interleaved ? expert : 2 * expert + half;
    slice.rows = shifted(slice.rows, before * spec_.width);
    return slice;
  }

  TensorSlice down_of(int expert) const {
    if (expert == spec_.experts) {
      return {concat(prefix_, kSharedExpertModule, "down_proj.weight"),
              {hidden_, spec_.shared_width},
              {0, hidden_},
              shared_.own};
    }
    TensorSlice slice{
        name_for(names_.down, expert), {hidden_, spec_.width}, {0, hidden_}, routed_.own};
    if (!is_stacked()) return slice;
    slice.shape = {spec_.experts, hidden_, spec_.width};
    slice.is_transposed = names_.is_transposed;
    slice.rows = shifted(slice.rows, expert * hidden_);
    return slice;
  }

  const ExpertsSpec& spec_;
  const std::string& prefix_;
  const ExpertNames& names_;
  int hidden_;
  int count_;
  ShardLoader::InnerCut routed_;
  ShardLoader::InnerCut shared_;
  int width_;
};

bool can_join_shared(const ExpertsSpec& spec, const ShardLoader& loader,
                     const std::string& prefix) {
  if (spec.shared_width == 0) return false;
  const ExpertSlicer apart(spec, loader, prefix, false);
  const ExpertSlicer joined(spec, loader, prefix, true);
  WeightSource& source = loader.source;
  return source.stored_format(joined.gate_up()) == source.stored_format(apart.gate_up()) &&
         source.stored_format(joined.down()) == source.stored_format(apart.down());
}

}  // namespace

ExpertWeights load_expert_weights(const ExpertsSpec& spec, const ShardLoader& loader,
                                  const std::string& prefix) {
  WeightSource& source = loader.source;
  ExpertWeights weights{.last_is_shared = can_join_shared(spec, loader, prefix)};
  const ExpertSlicer slicer(spec, loader, prefix, weights.last_is_shared);
  const ExpertNames& names = slicer.names();
  const int hidden = loader.config.hidden_size;
  WeightSpec router = whole_matrix(concat(prefix, names.router), spec.experts, hidden);
  if (spec.shared_width > 0) {
    router.slices.push_back(
        output_slice(prefix + "mlp.shared_expert_gate.weight", 1, hidden, {0, 1}, router.rows++));
  }
  router.rows = round_up(router.rows, kColumnUnit);
  weights.router = source.load(router);
  if (!names.scales.empty()) {
    weights.scales =
        source.load_floats(whole_vector(concat(prefix, names.scales), spec.experts), {});
  }
  weights.gate_up = source.load_weight(slicer.gate_up());
  weights.down = source.load_weight(slicer.down());
  if (names.router_bias.empty()) return weights;
  WeightSpec router_bias = whole_vector(concat(prefix, names.router_bias), spec.experts);
  router_bias.cols = router.rows;
  weights.router_bias = source.load(router_bias);
  weights.gate_up_bias = source.load(slicer.gate_up_bias());
  weights.down_bias = loader.partial_sum_bias(slicer.down_bias());
  return weights;
}

}  // namespace outrider
