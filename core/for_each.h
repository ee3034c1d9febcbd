#pragma once

#include "core/cpu/device.h"
#include "core/device.h"

namespace outrider {

// Defined in core/cuda/for_each.cuh, and instantiated by one .cu file for each body.
template <class Body>
void cuda_for_each(Device& device, int count, const Body& body);

// Enqueues body(0) ... body(count - 1), which must not depend on each other. This is how
// bookkeeping on device tables is written once: Body is a struct of pointers and sizes with an
// OUTRIDER_PORTABLE call operator.
template <class Body>
void for_each(Device& device, int count, const Body& body) {
  if (count == 0) return;
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_for_each(device, count, body);
#endif
  as_cpu(device).enqueue([count, body] {
    for (int i = 0; i < count; ++i) body(i);
  });
}

}  // namespace outrider
