#include "core/cuda/for_each.cuh"
#include "engine/draft/assistant_head.h"
#include "engine/draft/block_head.h"
#include "engine/draft/chain_head.h"
#include "engine/draft/draft_model.h"
#include "engine/draft/lookup_search.h"

namespace outrider {

template void cuda_for_each(Device&, int, const AdvanceDraft&);
template void cuda_for_each(Device&, int, const PlaceEveryDraft&);
template void cuda_for_each(Device&, int, const StoreEveryDraft&);
template void cuda_for_each(Device&, int, const SpreadLogit&);
template void cuda_for_each(Device&, int, const PlaceDraftModelRows&);
template void cuda_for_each(Device&, int, const ShiftTargetRow&);
template void cuda_for_each(Device&, int, const PlaceChainRow&);
template void cuda_for_each(Device&, int, const NoteNewestRow&);
template void cuda_for_each(Device&, int, const PlaceAssistantRow&);
template void cuda_for_each(Device&, int, const PlaceBlockRow&);
template void cuda_for_each(Device&, int, const SearchMatches&);
template void cuda_for_each(Device&, int, const CopyMatch&);

}  // namespace outrider
