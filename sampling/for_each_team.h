#pragma once

#include "core/cpu/device.h"
#include "sampling/cpu/team.h"

namespace outrider {

// Defined in cuda/team.cuh, and instantiated for each body in cuda/passes.cu.
template <class Body>
void cuda_for_each_team(Device& device, int count, const Body& body);

// Enqueues body(team, 0) ... body(team, count - 1), each with a team of its own.
template <class Body>
void for_each_team(Device& device, int count, const Body& body) {
  if (count == 0) return;
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_for_each_team(device, count, body);
#endif
  CpuDevice& cpu = as_cpu(device);
  cpu.enqueue([&cpu, count, body] {
    cpu.pool().parallel_for(count, [&body](int index) {
      SoloTeam team;
      body(team, index);
    });
  });
}

}  // namespace outrider
