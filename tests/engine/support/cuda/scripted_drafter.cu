#include "core/cuda/for_each.cuh"
#include "tests/engine/support/scripted_drafter.h"

namespace outrider {

template void cuda_for_each(Device&, int, const FollowScript&);

}  // namespace outrider
