#include "core/cuda/for_each.cuh"
#include "engine/cache/state_cache.h"

namespace outrider {

template void cuda_for_each(Device&, int, const OpenPrefillRuns&);
template void cuda_for_each(Device&, int, const OpenDecodeRuns&);

}  // namespace outrider
