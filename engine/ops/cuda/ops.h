#pragma once

#include "engine/ops/ops.h"

namespace outrider {

inline constexpr int kMaxCudaHiddenSize = 32768;  // of any row that is normed
inline constexpr int kCudaDeltaHeadDim = 128;
inline constexpr int kCudaRotationUnit = 16;  // divides the part of a head that RoPE turns
// What DeltaNet prepares for one value head of one page.
inline constexpr int kCudaDeltaPageBytes = 14016;

// The head sizes that the attention kernel is compiled for.
constexpr bool cuda_supports_head_dim(int head_dim) {
  return head_dim == 32 || head_dim == 64 || head_dim == 128 || head_dim == 256 || head_dim == 512;
}

std::unique_ptr<Ops> make_cuda_ops(Device& device);
void cuda_quantize_weight(Device& device, const Matrix& dense, const Weight& fp8);

}  // namespace outrider
