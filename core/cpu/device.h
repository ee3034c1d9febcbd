#pragma once

#include <vector>

#include "core/cpu/thread_pool.h"
#include "core/device.h"

namespace outrider {

// Runs work at once, or records it during capture. It refuses under capture what CUDA refuses,
// and a recorded task keeps its arguments by value, so mistakes with graphs show without a GPU.
class CpuDevice final : public Device {
 public:
  using Task = std::function<void()>;

  explicit CpuDevice(int threads) : pool_(threads) {}

  // The task must capture its arguments by value.
  void enqueue(Task task);
  ThreadPool& pool() { return pool_; }
  // By allocate(), and not yet freed.
  size_t allocated_bytes() const { return *allocated_bytes_; }

  DeviceKind kind() const override { return DeviceKind::kCpu; }
  std::string name() const override;
  MemoryInfo memory() const override;
  Memory allocate(size_t bytes) override;
  Memory allocate_pinned(size_t bytes) override;
  void copy(void* destination, const void* source, size_t bytes) override;
  void fill(void* destination, uint8_t byte, size_t bytes) override;
  void upload(void* destination, const void* source, size_t bytes) override;
  void synchronize() override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override;

 private:
  ThreadPool pool_;
  std::shared_ptr<size_t> allocated_bytes_ = std::make_shared<size_t>();  // memory may outlive us
  std::vector<Task>* recording_ = nullptr;
};

CpuDevice& as_cpu(Device& device);

}  // namespace outrider
