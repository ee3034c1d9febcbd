#pragma once

#include <numbers>

#include "engine/ops/gating.h"

namespace outrider {

__device__ inline float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float fast_sigmoid(float x) {
  return fast_reciprocal(1 + fast_exp2(x * -std::numbers::log2e_v<float>));
}

__device__ inline float swiglu_of(float gate, float up) { return gate * fast_sigmoid(gate) * up; }

// Every kernel that applies it uses this one form, so that all give the same bits.
__device__ inline float glu_of(float gate, float up, const Gating& gating) {
  asm("min.NaN.f32 %0, %0, %2; min.NaN.f32 %1, %1, %2; max.NaN.f32 %1, %1, %3;"
      : "+f"(gate), "+f"(up)
      : "f"(gating.limit), "f"(-gating.limit));
  return gate * fast_sigmoid(gate * fmaf(gating.cubic * gate, gate, gating.slope)) *
         (up + gating.up_offset);
}

}  // namespace outrider
