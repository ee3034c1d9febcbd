#include "sampling/controls.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

SamplerStages filter_stages(const SamplingParams& params) {
  if (params.top_k > 0 && params.top_k <= kMaxListedTopK) return kListedTopKStage;
  return (params.min_p > 0 ? kMinPStage : 0) | (params.top_k > 0 ? kSearchedTopKStage : 0) |
         (params.top_p < 1 ? kNucleusStage : 0);
}

}  // namespace

Controls controls_of(const SamplingParams& params) {
  if (params.temperature < kMinTemperature) return {.seed = params.seed, .choice = params.choice};
  return {.seed = params.seed,
          .choice = params.choice,
          .sampled = true,
          .scale = 1 / params.temperature,
          .top_k = std::max(params.top_k, 0),
          .top_p = params.top_p,
          .min_p_gap = -params.temperature * std::log(params.min_p),
          .stages = filter_stages(params)};
}

}  // namespace outrider
