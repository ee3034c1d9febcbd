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

size_t delta_net_scratch_bytes(const DeltaHeads& heads, int rows) {
  constexpr int kPartPages = 32;  // at the ends of prompts
  return size_t{kCudaDeltaPageBytes} * heads.value_heads * (rows / kPageTokens + kPartPages);
}

void quantize_weight(Device& device, const Matrix& dense, const Weight& fp8) {
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_quantize_weight(device, dense, fp8);
#endif
  cpu_quantize_weight(device, dense, fp8);
}

}  // namespace outrider
