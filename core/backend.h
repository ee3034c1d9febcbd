#pragma once

#include <memory>
#include <string>

#include "core/device.h"

namespace outrider {

struct GpuSurvey {
  int usable = 0;             // all of the GPUs, if this build can run on the first
  bool has_hardware = false;  // whether the machine has an NVIDIA GPU at all
  std::string reason;         // why none is usable
};

GpuSurvey survey_gpus();

// Why this build cannot run on that GPU. Empty if it can.
std::string gpu_obstacle(int index);

// All of that GPU's memory, or 0 if it cannot be used. The caller gets no context on it.
size_t gpu_memory_bytes(int index);

// False too if it cannot be used.
bool gpu_is_hopper(int index);

struct DeviceSpec {
  DeviceKind kind = DeviceKind::kCpu;
  int gpu_index = 0;
  int cpu_threads = 1;
};

std::unique_ptr<Device> make_device(const DeviceSpec& spec);

}  // namespace outrider
