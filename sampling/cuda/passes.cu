// The portable passes, compiled for the GPU.

#include "core/cuda/for_each.cuh"
#include "sampling/cuda/thread_block.cuh"
#include "sampling/passes/categorical.h"
#include "sampling/passes/draw.h"
#include "sampling/passes/logprobs.h"
#include "sampling/passes/peak.h"
#include "sampling/passes/plan.h"
#include "sampling/passes/probabilities.h"
#include "sampling/passes/rank.h"
#include "sampling/passes/ratio.h"
#include "sampling/passes/top_tokens.h"

namespace outrider {

template void cuda_for_each(Device&, int, const PlanSlotRows&);
template void cuda_for_each(Device&, int, const PlanPlainRows&);
template void cuda_for_each(Device&, int, const PlanScoredRows&);
template void cuda_for_each(Device&, int, const CollectWinners&);
template void cuda_for_each(Device&, int, const ReopenForLogprobs&);

template void cuda_for_each_block(Device&, int, const PeakPass&);
template void cuda_for_each_block(Device&, int, const Tally<ByCount>&);
template void cuda_for_each_block(Device&, int, const Narrow<ByCount>&);
template void cuda_for_each_block(Device&, int, const Tally<ByMass>&);
template void cuda_for_each_block(Device&, int, const Narrow<ByMass>&);
template void cuda_for_each_block(Device&, int, const DrawPass&);
template void cuda_for_each_block(Device&, int, const MatchDrafts&);
template void cuda_for_each_block(Device&, int, const RatioPass&);
template void cuda_for_each_block(Device&, int, const Race<Residuals>&);
template void cuda_for_each_block(Device&, int, const CommitCorrections&);
template void cuda_for_each_block(Device&, int, const Race<StoredWeights>&);
template void cuda_for_each_block(Device&, int, const LogprobsPass&);
template void cuda_for_each_block(Device&, int, const RankPass&);
template void cuda_for_each_block(Device&, int, const TopTokensPass&);
template void cuda_for_each_block(Device&, int, const WriteProbabilities&);

}  // namespace outrider
