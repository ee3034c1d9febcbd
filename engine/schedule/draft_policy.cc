#include "engine/schedule/draft_policy.h"

#include <algorithm>
#include <cmath>

#include "engine/schedule/buckets.h"

namespace outrider {
namespace {

constexpr double kProbeTimeShare = 0.01;
constexpr double kMinProbeInterval = 4;
constexpr double kMaxProbeInterval = 128;
constexpr int kMaxProbeBackoff = 4;
// A draft model has to catch up on every sequence that it drafts for.
constexpr int kProbedSequences = 8;

}  // namespace

DraftPolicy::DraftPolicy(const EngineConfig& config, StepCosts costs)
    : adaptive_(config.speculation.adaptive),
      replays_graphs_(!config.enforce_eager),
      max_sequences_(config.max_num_seqs),
      max_drafts_(config.speculation.max_drafts),
      drafts_in_one_pass_(config.draft_block_rows > 0),
      costs_(std::move(costs)) {}

int DraftPolicy::padded_sequences(const DecodeLoad& load) const {
  return replays_graphs_ ? sequence_bucket(load.sequences, max_sequences_) : load.sequences;
}

double DraftPolicy::seconds(const DecodeLoad& load, const DraftChoice& choice) const {
  const int padded = padded_sequences(load);
  const auto context = static_cast<double>(load.context_tokens);
  const int rows = choice.rows > 0 ? choice.rows : padded * (choice.depth + 1);
  const double target = seconds_at(costs_.verify, rows) + costs_.target_context_seconds * context +
                        costs_.window_seconds * static_cast<double>(load.window_tokens) +
                        costs_.state_seconds * (padded - ceil_div(rows, max_drafts_ + 1));
  if (choice.depth == 0) return target;
  return target +
         costs_.draft_context_seconds * context * (drafts_in_one_pass_ ? 1 : choice.depth) +
         std::lerp(seconds_at(costs_.draft_one, padded), seconds_at(costs_.draft_all, padded),
                   (choice.depth - 1.0) / std::max(1, max_drafts_ - 1));
}

DraftChoice DraftPolicy::best(const DecodeLoad& load) const {
  DraftChoice winner;
  double winning_rate = load.sequences / seconds(load, winner);
  const auto consider = [&](const DraftChoice& choice, double draft_rows) {
    const double gain =
        load.willing * acceptance_.expected_gain(choice.depth, draft_rows / load.willing);
    const double rate = (load.sequences + gain) / seconds(load, choice);
    if (rate <= winning_rate) return;
    winner = choice;
    winning_rate = rate;
  };
  const int padded = padded_sequences(load);
  for (int depth = 1; depth <= load.max_depth; ++depth) {
    consider({depth}, 1.0 * load.willing * depth);
    // Verifying only the likeliest drafts pays with several sequences. For one, that is a lower
    // depth.
    for (int rows = next_row_count(load.sequences); padded > 1 && rows < padded * (depth + 1);
         rows = next_row_count(rows)) {
      consider({depth, rows}, rows - load.sequences);
    }
  }
  return winner;
}

DraftChoice DraftPolicy::probe_when_due(const DecodeLoad& load) {
  const DraftChoice probe{1, next_row_count(load.sequences), kProbedSequences};
  const double extra_steps = seconds(load, probe) / seconds(load, {}) - 1;
  const double interval =
      std::clamp(extra_steps / kProbeTimeShare, kMinProbeInterval, kMaxProbeInterval);
  if (++idle_steps_ < interval * std::min(1 + probes_, kMaxProbeBackoff)) return {};
  idle_steps_ = 0;
  ++probes_;
  return probe;
}

DraftChoice DraftPolicy::expected(const DecodeLoad& load) const {
  return adapts_to(load) ? best(load) : DraftChoice{load.max_depth};
}

DraftChoice DraftPolicy::choose(const DecodeLoad& load) {
  const DraftChoice choice = expected(load);
  if (!adapts_to(load)) return choice;
  if (choice.depth == 0) return probe_when_due(load);
  idle_steps_ = 0;
  probes_ = 0;
  return choice;
}

void DraftPolicy::observe(uint64_t step, const DecodeResult& result, int wanted) {
  if (!adaptive_) return;
  if (step != last_observed_step_) {
    acceptance_.fade(static_cast<int>(std::min<uint64_t>(step - last_observed_step_, 1000)));
    last_observed_step_ = step;
  }
  acceptance_.observe(result, wanted);
}

}  // namespace outrider
