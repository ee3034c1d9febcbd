#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "core/dtype.h"
#include "core/error.h"

namespace outrider {

// Calls body with a value of the 16-bit CUDA type that `dtype` names.
template <class Body>
void with_element_type(DType dtype, const Body& body) {
  ensure(dtype != DType::kFloat32, "the CUDA back end computes in bfloat16 or float16");
  if (dtype == DType::kBFloat16) {
    body(__nv_bfloat16{});
  } else {
    body(__half{});
  }
}

// Eight 16-bit values: the widest load or store that a thread can make.
template <class T>
struct alignas(16) Pack {
  static constexpr int kSize = 8;
  T values[kSize];

  __device__ float get(int i) const { return static_cast<float>(values[i]); }
  __device__ void set(int i, float value) { values[i] = static_cast<T>(value); }
};

}  // namespace outrider
