#include "core/cpu/device.h"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>

#include "core/error.h"

namespace outrider {
namespace {

// Work is done by the time it is enqueued.
class CpuEvent final : public Event {
 public:
  void record() override {}
  void wait() override {}
};

class CpuGraph final : public Graph {
 public:
  explicit CpuGraph(std::vector<CpuDevice::Task> tasks) : tasks_(std::move(tasks)) {}

  void replay() override {
    for (const CpuDevice::Task& task : tasks_) task();
  }

 private:
  std::vector<CpuDevice::Task> tasks_;
};

}  // namespace

void CpuDevice::enqueue(Task task) {
  if (recording_ != nullptr) {
    recording_->push_back(std::move(task));
  } else {
    task();
  }
}

std::string CpuDevice::name() const { return concat("CPU (", pool_.threads(), " threads)"); }

MemoryInfo CpuDevice::memory() const {
  MemoryInfo info;
  std::ifstream file("/proc/meminfo");
  std::string key;
  for (size_t kib = 0; file >> key >> kib;) {
    if (key == "MemTotal:") info.total_bytes = kib << 10;
    if (key == "MemAvailable:") info.free_bytes = kib << 10;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return info;
}

Memory CpuDevice::allocate(size_t bytes) {
  Memory memory = allocate_pinned(bytes);
  *allocated_bytes_ += bytes;
  return {memory.release(),
          [free = memory.get_deleter(), count = allocated_bytes_, bytes](void* data) {
            free(data);
            *count -= bytes;
          }};
}

Memory CpuDevice::allocate_pinned(size_t bytes) {
  ensure(recording_ == nullptr, "allocation during graph capture");
  constexpr size_t kAlignment = 256;
  // calloc leaves large blocks untouched, so an idle KV pool costs no physical memory.
  size_t space = bytes + kAlignment;
  void* block = std::calloc(space, 1);
  if (block == nullptr) {
    fail(ErrorCode::kResourceExhausted, "out of memory: ", bytes >> 20, " MiB wanted");
  }
  void* data = block;
  return {std::align(kAlignment, bytes, data, space), [block](void*) { std::free(block); }};
}

void CpuDevice::copy(void* destination, const void* source, size_t bytes) {
  if (bytes > 0) enqueue([=] { std::memmove(destination, source, bytes); });
}

void CpuDevice::fill(void* destination, uint8_t byte, size_t bytes) {
  if (bytes > 0) enqueue([=] { std::memset(destination, byte, bytes); });
}

void CpuDevice::upload(void* destination, const void* source, size_t bytes) {
  ensure(recording_ == nullptr, "upload during graph capture");
  copy(destination, source, bytes);
}

void CpuDevice::synchronize() {
  ensure(recording_ == nullptr, "synchronisation during graph capture");
}

std::unique_ptr<Event> CpuDevice::make_event() { return std::make_unique<CpuEvent>(); }

std::unique_ptr<Graph> CpuDevice::capture(const std::function<void()>& enqueue) {
  ensure(recording_ == nullptr, "nested graph capture");
  std::vector<Task> tasks;
  recording_ = &tasks;
  try {
    enqueue();
  } catch (...) {
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
  return std::make_unique<CpuGraph>(std::move(tasks));
}

CpuDevice& as_cpu(Device& device) {
  ensure(device.kind() == DeviceKind::kCpu, "expected a CPU device");
  return static_cast<CpuDevice&>(device);
}

}  // namespace outrider
