#pragma once

#include <memory>
#include <string>

#include "core/device.h"

namespace outrider {

struct GpuSurvey {
  int usable = 0;             // GPUs that this build can run on
  bool has_hardware = false;  // whether the machine has an NVIDIA GPU at all
  std::string reason;         // why none is usable
};

GpuSurvey survey_gpus();

struct DeviceSpec {
  DeviceKind kind = DeviceKind::kCpu;
  int gpu_index = 0;
  int cpu_threads = 1;
};

std::unique_ptr<Device> make_device(const DeviceSpec& spec);

}  // namespace outrider
