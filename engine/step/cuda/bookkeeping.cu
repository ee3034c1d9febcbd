#include "core/cuda/for_each.cuh"
#include "engine/step/grammar_rows.h"
#include "engine/step/prompt_scorer.h"
#include "engine/step/row_budget.h"
#include "engine/step/step_rows.h"

namespace outrider {

template void cuda_for_each(Device&, int, const OpenStep&);
template void cuda_for_each(Device&, int, const StateClaims&);
template void cuda_for_each(Device&, int, const GrantClaim&);
template void cuda_for_each(Device&, int, const CountGrants&);
template void cuda_for_each(Device&, int, const PlaceTargetRows&);
template void cuda_for_each(Device&, int, const CommitStep&);
template void cuda_for_each(Device&, int, const SendRecord&);
template void cuda_for_each(Device&, int, const FindScoredRow&);
template void cuda_for_each(Device&, int, const DraftForcedText&);
template void cuda_for_each(Device&, int, const ShowText&);
template void cuda_for_each(Device&, int, const KeepForcedText&);

}  // namespace outrider
