#include "core/cuda/for_each.cuh"
#include "engine/model/batch_buffers.h"

namespace outrider {

template void cuda_for_each(Device&, int, const PlaceChunks&);

}  // namespace outrider
