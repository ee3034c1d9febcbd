#include "core/cuda/for_each.cuh"
#include "engine/draft/draft_rows.h"

namespace outrider {

template void cuda_for_each(Device&, int, const PlaceDraftRows&);
template void cuda_for_each(Device&, int, const StoreDraft&);

}  // namespace outrider
