#include "core/backend.h"

#include <filesystem>
#include <fstream>

#include "core/cpu/device.h"
#include "core/cuda/device.h"
#include "core/error.h"

namespace outrider {
namespace {

// Works without a driver too, which is when the user most needs to be told.
bool has_nvidia_hardware() {
  std::error_code ignored;
  if (std::filesystem::exists("/dev/nvidiactl", ignored)) return true;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor;
    std::string device_class;
    std::ifstream(entry.path() / "vendor") >> vendor;
    std::ifstream(entry.path() / "class") >> device_class;
    if (vendor == "0x10de" && device_class.starts_with("0x03")) return true;
  }
  return false;
}

}  // namespace

std::string gpu_obstacle([[maybe_unused]] int index) {
#if OUTRIDER_WITH_CUDA
  return cuda_obstacle(index);
#else
  return "this build has no CUDA back end, because " OUTRIDER_NO_CUDA_REASON;
#endif
}

size_t gpu_memory_bytes([[maybe_unused]] int index) {
#if OUTRIDER_WITH_CUDA
  if (cuda_obstacle(index).empty()) return cuda_memory_bytes(index);
#endif
  return 0;
}

bool gpu_is_hopper([[maybe_unused]] int index) {
#if OUTRIDER_WITH_CUDA
  if (cuda_obstacle(index).empty()) return cuda_major_version(index) == 9;
#endif
  return false;
}

GpuSurvey survey_gpus() {
  GpuSurvey survey;
#if OUTRIDER_WITH_CUDA
  survey.usable = count_usable_gpus(survey.reason);
#else
  survey.reason = gpu_obstacle(0);
#endif
  survey.has_hardware = survey.usable > 0 || has_nvidia_hardware();
  return survey;
}

std::unique_ptr<Device> make_device(const DeviceSpec& spec) {
#if OUTRIDER_WITH_CUDA
  if (spec.kind == DeviceKind::kCuda) return std::make_unique<CudaDevice>(spec.gpu_index);
#endif
  require(spec.kind == DeviceKind::kCpu, "this build has no CUDA back end");
  return std::make_unique<CpuDevice>(spec.cpu_threads);
}

}  // namespace outrider
