#pragma once

#include "sampling/params.h"

namespace outrider {

// The largest top_k that one exchange of per-rank lists serves.
inline constexpr int kMaxListedTopK = 64;

// The bits of SamplerStages.
inline constexpr SamplerStages kMinPStage = 1;          // the row's largest logit
inline constexpr SamplerStages kListedTopKStage = 2;    // top_k by lists, with min_p and top_p
inline constexpr SamplerStages kSearchedTopKStage = 4;  // top_k by histograms of counts
inline constexpr SamplerStages kNucleusStage = 8;       // top_p by histograms of mass
inline constexpr SamplerStages kMassStage = 16;         // the allowed tokens' total probability
inline constexpr SamplerStages kLogprobsStage = 32;
// No pass of its own: it tells that a row's pick depends on the drafts before it.
inline constexpr SamplerStages kPenaltyStage = 64;

// The stages that also give exact probabilities. Lists yield the mass that passes the filters;
// for other filters the nucleus search adds it up.
OUTRIDER_PORTABLE constexpr SamplerStages with_mass(SamplerStages stages) {
  const bool searches = (stages & (kMinPStage | kSearchedTopKStage)) != 0;
  return stages | kMassStage | (searches ? kNucleusStage : 0);
}

// The controls that need no history, in the form that the device reads. The default is greedy.
struct Controls {
  uint64_t seed = 0;
  uint32_t choice = 0;
  bool sampled = false;
  float scale = 1;  // 1 / temperature
  int32_t top_k = 0;
  float top_p = 1;
  float min_p_gap = 0;  // how far below the largest logit min_p lets a token be
  SamplerStages stages = 0;
};

// Takes temperature, top_k, top_p, min_p, seed and choice from valid parameters.
Controls controls_of(const SamplingParams& params);

}  // namespace outrider
