#include "engine/step/cost_meter.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "core/hash.h"
#include "engine/schedule/buckets.h"

namespace outrider {
namespace {

constexpr int kRuns = 2;
// Over the time to read all the weights. By then arithmetic outweighs that, and the time grows in
// proportion to the rows.
constexpr double kEnoughGrowth = 4;

class CostMeter {
 public:
  CostMeter(const StepParts& parts, SpeculativeStep& step, const EngineConfig& config,
            int max_sequences)
      : parts_(parts),
        device_(parts.backend.device),
        step_(step),
        config_(config),
        max_sequences_(max_sequences),
        stages_(stages_for({}, config.speculation.rule)),
        shared_(device_, parts.backend.communicator.size() + 1) {}

  // With experts, the time first rises steeply as more rows wake more of them, and then levels off.
  // The curve has to go on past that.
  CostCurve verify_curve() {
    const ModelWeights& weights = parts_.target.weights();
    const double growth = kEnoughGrowth * static_cast<double>(weights.all_rows_bytes()) /
                          static_cast<double>(weights.one_row_bytes());
    const int span = config_.speculation.max_drafts + 1;
    return curve(max_sequences_ * span, growth, next_row_count, [&](int rows) {
      const int sequences = ceil_div(rows, span);
      const StepShape shape{sequences, ceil_div(rows, sequences) - 1, rows, stages_};
      return seconds(shape, [&] { step_.verify(shape); });
    });
  }

  CostCurve draft_curve(int depth) {
    return curve(
        max_sequences_, kEnoughGrowth, [](int sequences) { return 2 * sequences; },
        [&](int sequences) {
          const StepShape shape{sequences, depth, sequences * (depth + 1), stages_};
          return seconds(shape, [&] { step_.draft(shape); });
        });
  }

  double from_rank_zero(double value) {
    shared_.upload({&value, 1});
    parts_.backend.communicator.all_gather(shared_.data(), shared_.data() + 1, sizeof(double));
    return shared_.download()[1];
  }

 private:
  template <class Next, class Measure>
  static CostCurve curve(int largest, double growth, const Next& next, const Measure& measure) {
    CostCurve points = {{1, measure(1)}};
    while (points.back().size < largest && points.back().seconds < growth * points[0].seconds) {
      const int size = std::min(largest, next(points.back().size));
      points.push_back({size, measure(size)});
    }
    // More work never takes less time, so a slower small step was a disturbance.
    for (size_t i = points.size() - 1; i > 0; --i) {
      points[i - 1].seconds = std::min(points[i - 1].seconds, points[i].seconds);
    }
    return points;
  }

  // They use whatever pages the table names, page 0 at first, and nothing depends on that. All
  // their tokens differ, drafts included, so that their rows go to different experts as real ones
  // do.
  void make_up_sequences(const StepShape& shape) {
    StepPlan plan;
    for (int slot = 0; slot < shape.sequences; ++slot) {
      Admission admission{slot, {}, 2, config_.max_model_len};
      admission.tokens.resize(std::min(config_.max_model_len, 2 + kRuns * (shape.depth + 1)));
      for (TokenId& token : admission.tokens)
        token = static_cast<TokenId>(mix_bits(++tokens_made_) % config_.vocab_size);
      parts_.tables.admit(admission);
      admission.tokens.resize(2);  // the others stay in the table, as drafts
      parts_.tables.admit(admission);
      parts_.sampler.admit(slot, admission.sampling, admission.tokens, admission.prompt_length);
      parts_.target.admit_state(slot, slot);
      plan.decodes.push_back({slot, shape.depth});
    }
    step_.set_inputs(plan, shape);
  }

  double seconds(const StepShape& shape, const std::function<void()>& part) {
    make_up_sequences(shape);
    const auto enqueue = [&] {
      step_.open(shape);
      part();
    };
    const auto graph = config_.enforce_eager ? nullptr : device_.capture(enqueue);
    double fastest = std::numeric_limits<double>::max();
    for (int run = 0; run < kRuns; ++run) {
      device_.synchronize();
      const auto start = std::chrono::steady_clock::now();
      graph ? graph->replay() : enqueue();
      device_.synchronize();
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      fastest = std::min(fastest, elapsed.count());
    }
    return from_rank_zero(fastest);
  }

  const StepParts& parts_;
  Device& device_;
  SpeculativeStep& step_;
  const EngineConfig& config_;
  int max_sequences_;
  SamplerStages stages_;
  Buffer<double> shared_;
  uint64_t tokens_made_ = 0;
};

}  // namespace

StepCosts measure_step_costs(const StepParts& parts, SpeculativeStep& step,
                             const EngineConfig& config, int max_sequences) {
  CostMeter meter(parts, step, config, max_sequences);
  StepCosts costs{.verify = meter.verify_curve(),
                  .draft_one = meter.draft_curve(1),
                  .draft_all = meter.draft_curve(config.speculation.max_drafts)};
  // A step of one row takes as long as reading the weights that it uses, and KV and states are read
  // at the same speed.
  const double seconds_per_byte =
      costs.verify[0].seconds / static_cast<double>(parts.target.weights().one_row_bytes());
  const auto seconds_to_read = [&](size_t bytes) {
    return meter.from_rank_zero(seconds_per_byte * static_cast<double>(bytes));
  };
  const size_t sliding_bytes = parts.target.sliding_kv().bytes_per_token;
  costs.target_context_seconds = seconds_to_read(parts.target.kv_bytes_per_token() - sliding_bytes);
  costs.window_seconds = seconds_to_read(sliding_bytes);
  costs.draft_context_seconds = seconds_to_read(parts.drafter->kv_bytes_per_token());
  costs.state_seconds = seconds_to_read(parts.target.state_bytes());
  return costs;
}

}  // namespace outrider
