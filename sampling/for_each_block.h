#pragma once

#include "core/cpu/device.h"
#include "sampling/cpu/thread_block.h"

namespace outrider {

// Defined in cuda/thread_block.cuh, and instantiated for each body in cuda/passes.cu.
template <class Body>
void cuda_for_each_block(Device& device, int count, const Body& body);

// Enqueues body(block, 0) ... body(block, count - 1), each with a block of its own.
template <class Body>
void for_each_block(Device& device, int count, const Body& body) {
  if (count == 0) return;
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_for_each_block(device, count, body);
#endif
  CpuDevice& cpu = as_cpu(device);
  cpu.enqueue([&cpu, count, body] {
    cpu.pool().parallel_for(count, [&body](int index) {
      CpuBlock block;
      body(block, index);
    });
  });
}

}  // namespace outrider
