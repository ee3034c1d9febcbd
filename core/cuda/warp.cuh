#pragma once

namespace outrider {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

// For a value that all lanes have. The compiler can then keep it in a uniform register, and cannot
// choose to compute it again, as it would a shared address: in every turn, from slow special
// registers.
template <class T>
__device__ T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

// A fixed tree, whose result every lane receives.
__device__ inline float warp_sum(float value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace outrider
