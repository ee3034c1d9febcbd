#pragma once

#include <vector>

#include "core/device.h"

struct CUstream_st;  // cudaStream_t points to this; declared here to spare users CUDA's headers

namespace outrider {

class CudaDevice final : public Device {
 public:
  // Makes GPU `index` the calling thread's device. Work goes to a new stream.
  explicit CudaDevice(int index);
  // Work goes to the caller's stream, which must outlive this object.
  CudaDevice(int index, CUstream_st* stream);
  ~CudaDevice() override;

  CUstream_st* stream() const { return stream_; }
  int multiprocessors() const { return multiprocessors_; }
  bool overlaps_kernels() const { return overlaps_kernels_; }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string name() const override { return name_; }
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
  // Uploads pass through a ring of pinned chunks, so the host waits only when it laps the GPU.
  struct StagingChunk {
    Memory memory;
    std::unique_ptr<Event> drained;
  };
  void advance_staging();

  CUstream_st* stream_ = nullptr;
  bool owns_stream_ = false;
  std::string name_;
  int multiprocessors_ = 0;
  bool overlaps_kernels_ = false;
  std::vector<StagingChunk> staging_;
  size_t staging_index_ = 0;
  size_t staging_used_bytes_ = 0;
};

CudaDevice& as_cuda(Device& device);

// Why this build's kernels cannot run on that GPU. Empty if they can.
std::string cuda_obstacle(int index);

size_t cuda_memory_bytes(int index);
int cuda_major_version(int index);  // of its compute capability

// The number of GPUs, if they can run on the first. Otherwise 0, with the reason.
int count_usable_gpus(std::string& reason);

}  // namespace outrider
