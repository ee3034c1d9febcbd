#pragma once

// Rounds activations to FP8. Every kernel that does so uses these, so that all give the same bits.

#include <cuda_fp8.h>

#include "core/cuda/warp.cuh"
#include "core/fp8.h"
#include "engine/ops/activations.h"

namespace outrider {

// The greatest value among kLanes neighbouring lanes. The whole warp calls it.
template <int kLanes>
__device__ float top_of_lanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Two E4M3 codes, the first in the low byte.
__device__ inline uint32_t fp8_pair(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}

// The scale of a group whose largest magnitude is `top`.
struct Fp8Scale {
  __device__ explicit Fp8Scale(float top)
      : scale(fmaxf(top, 1e-20F) * (1 / kFp8Max)), inverse(1 / scale) {}

  __device__ uint32_t round(float first, float second) const {
    return fp8_pair(first * inverse, second * inverse);
  }
  __device__ void store(const Fp8Rows& rows, int row, int group) const {
    rows.scales[int64_t{group} * rows.scale_stride + row] = scale;
  }

  float scale;
  float inverse;
};

// The lanes of a whole warp hold consecutive runs of a row, and the first lane's starts a group.
// Runs past the row's end must hold zeros.
template <int kRun>
class Fp8Run {
 public:
  template <class T>
  __device__ explicit Fp8Run(const T (&run)[kRun]) : scale_(top_of_group(run)) {
#pragma unroll
    for (int i = 0; i < kRun; i += 4) {
      codes_.words[i / 4] = scale_.round(run[i], run[i + 1]) | scale_.round(run[i + 2], run[i + 3])
                                                                   << 16;
    }
  }

  // From `cols` on it stores nothing.
  __device__ void store(const Fp8Rows& rows, int cols, int row, int column) const {
    if (column >= cols) return;
    *reinterpret_cast<Codes*>(rows.values + int64_t{row} * cols + column) = codes_;
    if (column % kFp8Group == 0) scale_.store(rows, row, column / kFp8Group);
  }

 private:
  struct alignas(kRun) Codes {
    uint32_t words[kRun / 4];
  };

  template <class T>
  __device__ static float top_of_group(const T (&run)[kRun]) {
    float top = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) top = fmaxf(top, fabsf(static_cast<float>(run[i])));
    return top_of_lanes<kFp8Group / kRun>(top);
  }

  Fp8Scale scale_;
  Codes codes_;
};

template <class T, int kRun>
__device__ void store_fp8(const Fp8Rows& rows, int cols, int row, int column,
                          const T (&run)[kRun]) {
  Fp8Run<kRun>(run).store(rows, cols, row, column);
}

}  // namespace outrider
