// sampling_bench [--only NAME]
// Times verification, from logits to committed tokens, beside FlashInfer. Prints the figures as
// JSON, and the times behind them on stderr.

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <map>

#include "bench/sampling/flashinfer.h"
#include "bench/sampling/timing.h"
#include "core/backend.h"
#include "sampling/primitives.h"

namespace outrider {
namespace {

using Figures = std::map<std::string, double>;

constexpr std::array kShapes = {RowShape::kPeaked, RowShape::kFlat};

void keep_largest(Figures& figures, const std::string& name, double value) {
  if (!figures.contains(name) || value > figures[name]) figures[name] = value;
}

void keep_smallest(Figures& figures, const std::string& name, double value) {
  if (!figures.contains(name) || value < figures[name]) figures[name] = value;
}

// Both sides' times depend on their random draws, so each is a mean over several seeds.
int count_seeds(int batch) { return std::max(4, 64 / batch); }

SamplingParams with_seed(SamplingParams params, int seed) {
  params.seed = uint64_t{1000} * seed;
  return params;
}

double time_ours_us(Device& device, const StepLogits& logits, VerificationRule rule,
                    const SamplingParams& params) {
  Verification ours(device, logits, rule);
  const int seeds = count_seeds(logits.sequences);
  double us = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    ours.prepare(with_seed(params, seed));
    us += time_graph_us(device, [&] { ours.enqueue(); }) / seeds;
  }
  return us;
}

// FlashInfer's fastest pipeline of each kind.
struct Baseline {
  double verifying_us = INFINITY;
  double sampling_us = INFINITY;
};

Baseline time_flashinfer(Device& device, const StepLogits& logits, float top_p) {
  Verification drafter(device, logits, VerificationRule::kRatio);
  FlashInfer theirs(device, logits, top_p);
  const int seeds = count_seeds(logits.sequences);
  Baseline baseline;
  for (const FlashInferPipeline& pipeline : theirs.pipelines()) {
    double us = 0;
    for (int seed = 0; seed < seeds; ++seed) {
      drafter.prepare(with_seed({.top_p = top_p}, seed));
      theirs.set_drafts(drafter.drafts());
      us += time_graph_us(device, [&] { pipeline.enqueue(seed); }) / seeds;
    }
    std::cerr << ", " << pipeline.name << ' ' << us;
    double& fastest_us = pipeline.verifies ? baseline.verifying_us : baseline.sampling_us;
    fastest_us = std::min(fastest_us, us);
  }
  return baseline;
}

// Each figure is the worse of the two row shapes.
Figures compare(Device& device, int batch, float top_p, const std::string& suffix) {
  Figures figures;
  for (const RowShape shape : kShapes) {
    const StepLogits logits(device, batch, shape);
    const double read_us = time_one_read_us(device, logits.target);
    std::cerr << suffix << (shape == RowShape::kFlat ? " flat" : " peaked") << ", in us: one read "
              << read_us;
    const Baseline baseline = time_flashinfer(device, logits, top_p);
    const auto report = [&](const std::string& prefix, VerificationRule rule) {
      const double us = time_ours_us(device, logits, rule, {.top_p = top_p});
      std::cerr << ", " << prefix << ' ' << us;
      const std::string name = concat(prefix, '_', suffix);
      keep_largest(figures, name + "_us", us);
      keep_largest(figures, name + "_over_read", us / read_us);
      keep_smallest(figures, name + "_speedup", baseline.verifying_us / us);
      keep_smallest(figures, name + "_speedup_over_sampling", baseline.sampling_us / us);
    };
    report("verify", VerificationRule::kCoupled);
    report("ratio", VerificationRule::kRatio);
    std::cerr << '\n';
  }
  return figures;
}

// The default rule with other controls, for the slower row shape.
Figures time_controls(Device& device, int batch) {
  const std::map<std::string, SamplingParams> settings = {
      {"greedy", {.temperature = 0}},
      {"topk20", {.top_k = 20, .top_p = 0.95F}},
      {"topk1000", {.top_k = 1000}},
      {"penalty", {.repetition_penalty = 1.1F}},
      {"logprobs", {.logprobs = kMaxTopLogprobs}}};
  Figures figures;
  for (const RowShape shape : kShapes) {
    const StepLogits logits(device, batch, shape);
    for (const auto& [name, params] : settings) {
      keep_largest(figures, concat("controls_b", batch, '_', name, "_us"),
                   time_ours_us(device, logits, VerificationRule::kCoupled, params));
    }
  }
  return figures;
}

Figures time_correction(Device& device) {
  constexpr int kVocabSize = StepLogits::kVocabSize;
  const StepLogits logits(device, 1, RowShape::kFlat);
  const auto communicator = make_communicator(device);
  Primitives primitives(device, *communicator, {kVocabSize, {0, kVocabSize}});
  const Buffer<Controls> sampled(device, std::vector{controls_of({})});
  const Buffer<int32_t> position(device, 1);
  const Buffer<TokenId> token(device, 1);
  const Buffer<float> p(device, kVocabSize);
  const Buffer<float> q(device, kVocabSize);
  const SequenceControls controls{sampled.data(), position.data()};
  primitives.probabilities({logits.target.data(), kVocabSize, 1}, controls, p.data());
  primitives.probabilities({logits.draft.data(), kVocabSize, 1}, controls, q.data());
  const auto time_us = [&](int tiles) {
    const CategoricalArgs args{{p.data(), kVocabSize, 1}, controls, token.data(), tiles};
    return time_graph_us(device, [&] { primitives.correct_residual(args, q.data()); });
  };
  const double tiled_us = time_us(0);
  const double single_us = time_us(1);
  return {{"correction_b1_tiled_us", tiled_us},
          {"correction_b1_single_block_us", single_us},
          {"correction_b1_speedup", single_us / tiled_us}};
}

Figures measure(Device& device, const std::string& only) {
  const auto wanted = [&](const std::string& prefix) {
    return only.empty() || only.starts_with(prefix + '_');
  };
  Figures figures;
  for (const float top_p : {1.0F, 0.9F}) {
    for (const int batch : {1, 8, 64, 256}) {
      const std::string suffix = concat(top_p < 1 ? "topp_b" : "b", batch);
      if (!wanted("verify_" + suffix) && !wanted("ratio_" + suffix)) continue;
      figures.merge(compare(device, batch, top_p, suffix));
    }
  }
  for (const int batch : {1, 64}) {
    if (wanted(concat("controls_b", batch))) figures.merge(time_controls(device, batch));
  }
  if (wanted("correction_b1")) figures.merge(time_correction(device));
  require(only.empty() || figures.contains(only), "there is no figure called ", only);
  return figures;
}

void run(const std::vector<std::string>& arguments) {
  const bool has_only = arguments.size() == 2 && arguments[0] == "--only";
  require(arguments.empty() || has_only, "usage: sampling_bench [--only NAME]");
  const GpuSurvey survey = survey_gpus();
  require(survey.usable > 0, "sampling_bench needs a GPU: ", survey.reason);
  const auto device = make_device({.kind = DeviceKind::kCuda});
  std::cerr.precision(4);
  const Figures figures = measure(*device, has_only ? arguments[1] : "");
  std::cout << R"({"gpu": ")" << device->name() << '"';
  for (const auto& [name, value] : figures) std::cout << ", \"" << name << "\": " << value;
  std::cout << "}\n";
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    outrider::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
