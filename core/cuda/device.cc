#include "core/cuda/device.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/cpu/host_limits.h"
#include "core/cpu/thread_pool.h"
#include "core/cuda/check.h"
#include "core/portable.h"

namespace outrider {
namespace {

constexpr size_t kStagingChunks = 4;
constexpr size_t kStagingChunkBytes = size_t{4} << 20;
constexpr int kMaxReaders = 8;

void copy_on_host(std::byte* to, const std::byte* from, size_t bytes,
                  std::optional<ThreadPool>& threads) {
  constexpr size_t kPieceBytes = kStagingChunkBytes / kMaxReaders;
  if (!threads) {
    std::memcpy(to, from, bytes);
    return;
  }
  threads->parallel_for(static_cast<int>(ceil_div(bytes, kPieceBytes)), [&](int piece) {
    const size_t begin = piece * kPieceBytes;
    std::memcpy(to + begin, from + begin, std::min(kPieceBytes, bytes - begin));
  });
}

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaStream_t stream) : stream_(stream) {
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    check(cudaGetDevice(&device_index_));
  }
  CudaEvent(const CudaEvent&) = delete;
  ~CudaEvent() override { cudaEventDestroy(event_); }

  void record() override { check(cudaEventRecord(event_, stream_)); }
  void wait() override {
    check(cudaSetDevice(device_index_));  // or a new thread would open a context on GPU 0
    check(cudaEventSynchronize(event_));
  }

 private:
  cudaStream_t stream_;
  cudaEvent_t event_ = nullptr;
  int device_index_ = 0;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t graph, cudaStream_t stream) : stream_(stream) {
    const cudaError_t status = cudaGraphInstantiate(&executable_, graph, 0);
    cudaGraphDestroy(graph);
    check(status);
  }
  CudaGraph(const CudaGraph&) = delete;
  ~CudaGraph() override { cudaGraphExecDestroy(executable_); }

  void replay() override { check(cudaGraphLaunch(executable_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

CudaDevice::CudaDevice(int index) : CudaDevice(index, nullptr) {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  owns_stream_ = true;
}

CudaDevice::CudaDevice(int index, cudaStream_t stream) : stream_(stream) {
  check(cudaSetDevice(index));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  name_ = properties.name;
  multiprocessors_ = properties.multiProcessorCount;
  // Code that was built for an older GPU does not wait for its inputs.
  overlaps_kernels_ = properties.major >= 9 && cuda_obstacle(index).empty();
}

CudaDevice::~CudaDevice() {
  cudaStreamSynchronize(stream_);
  if (owns_stream_) cudaStreamDestroy(stream_);
}

MemoryInfo CudaDevice::memory() const {
  MemoryInfo info;
  check(cudaMemGetInfo(&info.free_bytes, &info.total_bytes));
  return info;
}

Memory CudaDevice::allocate(size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(ErrorCode::kResourceExhausted, "out of GPU memory: ", bytes >> 20, " MiB wanted, ",
         memory().free_bytes >> 20, " MiB free on ", name_);
  }
  check(status);
  Memory owner(data, cudaFree);
  fill(data, 0, bytes);
  return owner;
}

Memory CudaDevice::allocate_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaMallocHost(&data, std::max<size_t>(bytes, 1)));
  return {data, cudaFreeHost};
}

void CudaDevice::copy(void* destination, const void* source, size_t bytes) {
  if (bytes > 0) check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_));
}

void CudaDevice::fill(void* destination, uint8_t byte, size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(destination, byte, bytes, stream_));
}

void CudaDevice::advance_staging() {
  if (staging_.empty()) {
    for (size_t i = 0; i < kStagingChunks; ++i) {
      staging_.push_back({allocate_pinned(kStagingChunkBytes), make_event()});
    }
  }
  staging_[staging_index_].drained->record();
  staging_index_ = (staging_index_ + 1) % kStagingChunks;
  staging_[staging_index_].drained->wait();
  staging_used_bytes_ = 0;
}

void CudaDevice::upload(void* destination, const void* source, size_t bytes) {
  // One thread reads a mapped file several times slower than the bus takes it.
  std::optional<ThreadPool> readers;
  if (bytes >= kStagingChunkBytes) readers.emplace(std::min(available_cores(), kMaxReaders));
  for (size_t done = 0; done < bytes;) {
    if (staging_.empty() || staging_used_bytes_ == kStagingChunkBytes) advance_staging();
    const size_t part = std::min(bytes - done, kStagingChunkBytes - staging_used_bytes_);
    auto* staged =
        static_cast<std::byte*>(staging_[staging_index_].memory.get()) + staging_used_bytes_;
    copy_on_host(staged, static_cast<const std::byte*>(source) + done, part, readers);
    copy(static_cast<std::byte*>(destination) + done, staged, part);
    staging_used_bytes_ += round_up<size_t>(part, 64);
    done += part;
  }
}

void CudaDevice::synchronize() { check(cudaStreamSynchronize(stream_)); }

std::unique_ptr<Event> CudaDevice::make_event() { return std::make_unique<CudaEvent>(stream_); }

std::unique_ptr<Graph> CudaDevice::capture(const std::function<void()>& enqueue) {
  // Thread-local, since NCCL's threads and the one that waits on events go on calling CUDA.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream_, &graph));
  return std::make_unique<CudaGraph>(graph, stream_);
}

CudaDevice& as_cuda(Device& device) {
  ensure(device.kind() == DeviceKind::kCuda, "expected a CUDA device");
  return static_cast<CudaDevice&>(device);
}

}  // namespace outrider
