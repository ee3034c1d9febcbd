#pragma once

#include "engine/ops/ops.h"

namespace outrider {

inline constexpr int kMaxCudaHiddenSize = 16384;

// The head sizes that the attention kernel is compiled for.
constexpr bool cuda_supports_head_dim(int head_dim) {
  return head_dim == 32 || head_dim == 64 || head_dim == 128;
}

std::unique_ptr<Ops> make_cuda_ops(Device& device);
void cuda_quantize_weight(Device& device, const Matrix& dense, const Weight& fp8);

}  // namespace outrider
