#pragma once

#include <numbers>

#include "sampling/controls.h"
#include "sampling/noise.h"
#include "sampling/sampler.h"
#include "sampling/source.h"

namespace outrider {

// exp((logit - peak) * scale): a probability relative to that of the largest logit.
OUTRIDER_PORTABLE float weight_of(float logit, float peak, float scale) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  float weight = (logit - peak) * (scale * kLog2E);
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(weight));  // exp2f, less three instructions for denormals
#else
  weight = exp2f(weight);
#endif
  return weight;
}

// The largest of some logits, and the sum of their weights. The mass is NaN if any logit is NaN
// or +inf, and 0 if all are -inf.
struct LogitSummary {
  float peak = -kInfinity;
  float mass = 0;

  OUTRIDER_PORTABLE bool usable() const { return mass > 0; }
  // What to weigh against, so that -inf weighs 0 even if there is nothing else.
  OUTRIDER_PORTABLE float origin() const { return peak == -kInfinity ? 0 : peak; }
  OUTRIDER_PORTABLE float logsumexp(float scale) const { return peak * scale + logf(mass); }
  OUTRIDER_PORTABLE float mass_under(const LogitSummary& whole, float scale) const {
    return mass * weight_of(peak, whole.origin(), scale);
  }
};

// Merges part(0) ... part(count - 1), in that order.
template <class Part>
OUTRIDER_PORTABLE LogitSummary merge_summaries(int count, float scale, const Part& part) {
  LogitSummary whole;
  for (int i = 0; i < count; ++i) whole.peak = larger(whole.peak, part(i).peak);
  for (int i = 0; i < count; ++i) whole.mass += part(i).mass_under(whole, scale);
  return whole;
}

// Weights in fixed point, whose sum does not depend on the order of adding.
using Mass = uint64_t;
inline constexpr float kMassOfPeak = 0x1p40F;
inline constexpr int kMaxVocabSize = 1 << 22;  // keeps a row's Mass within 64 bits

OUTRIDER_PORTABLE Mass mass_of(float logit, float peak, float scale) {
  return static_cast<Mass>(weight_of(logit, peak, scale) * kMassOfPeak);
}

// The least mass that the tokens kept by top_p must have.
OUTRIDER_PORTABLE Mass nucleus_mass(Mass total, float top_p) {
  return smaller(total, static_cast<Mass>(ceil(static_cast<double>(total) * top_p)));
}

// All filters together are one threshold: a token is allowed if its logit reaches the floor.
struct Distribution {
  float floor = kLowestLogit;
  float peak = 0;  // over all ranks; set by any stage
  float mass = 0;  // the allowed tokens' weight over all ranks; set by kMassStage

  OUTRIDER_PORTABLE float probability(float logit, float scale) const {
    return logit >= floor ? weight_of(logit, peak, scale) * (1 / mass) : 0;
  }
};

// How far a histogram search has come. See passes/search.h.
struct Search {
  uint32_t base = 0;  // tokens at a smaller depth are known to be kept
  Mass kept = 0;      // their count or mass
  Mass goal = 0;
};

// One row's work order, and then its results. Every rank holds the same but for the source.
struct Row {
  bool open = false;  // whether the pick is still to be found; never for padding
  Source source;
  Controls controls;
  Noise noise;
  TokenId proposal = kNoToken;  // the draft that this row judges
  int32_t alternatives = -1;    // how many logprobs to report beside the token's; -1 for no report
  const TokenId* reported =
      nullptr;  // [alternatives]: whose they are, if not the likeliest tokens'

  Distribution distribution;
  Search search;
  Pick pick;
  TokenId committed = kNoToken;

  OUTRIDER_PORTABLE bool awaits(SamplerStages stages) const {
    return open && (controls.stages & stages) != 0;
  }
};

// What the scan leaves of one group of a row.
struct alignas(16) GroupSummary : LogitSummary {
  static constexpr float kLiftStep = 0x1p-10F;

  float owner_logit = 0;    // of the token with the most noise; sampled rows only
  uint16_t lift_steps = 0;  // that noise, rounded; sampled rows only
  uint16_t peak_place = 0;  // the first token of the group that has the peak

  OUTRIDER_PORTABLE Standing top(int group) const {
    return standing_of(peak, group * kGroupSize + peak_place);
  }

  // Bounds on the Gumbel noise of the owner, the token with the most. The upper one holds for every
  // token of the group.
  OUTRIDER_PORTABLE float least_lift() const { return (lift_steps - 1) * kLiftStep; }
  OUTRIDER_PORTABLE float most_lift() const { return (lift_steps + 1) * kLiftStep; }

  OUTRIDER_PORTABLE void note_owner(const Row& row, int group) {
    const GroupNoise noise = row.noise.of_group(group);
    owner_logit = row.source.logit_of(noise.owner);
    // The noise is 2 to 50, so its steps fit 16 bits.
    lift_steps = static_cast<uint16_t>(rintf(gumbel_of(noise.least) / kLiftStep));
  }
};

// One row's summaries, indexed by the groups' global numbers.
struct GroupSummaries {
  GroupSummary* summaries = nullptr;
  Range groups;

  OUTRIDER_PORTABLE GroupSummary& operator[](int group) const {
    return summaries[group - groups.begin];
  }
};

// The rows of one call, and what the scan found in each of this rank's groups.
struct RowBatch {
  Row* rows = nullptr;
  int count = 0;
  Range groups;
  GroupSummary* summaries = nullptr;  // [count, groups.size()]

  OUTRIDER_PORTABLE GroupSummaries summaries_of(int row) const {
    return {summaries + int64_t{row} * groups.size(), groups};
  }
};

}  // namespace outrider
