#include "engine/ops/ops.h"

#include "engine/ops/cpu/ops.h"
#include "engine/ops/cuda/ops.h"

namespace outrider {

std::unique_ptr<Ops> make_ops(Device& device) {
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return make_cuda_ops(device);
#endif
  return make_cpu_ops(device);
}

}  // namespace outrider
