#include <algorithm>
#include <array>

#include "bench/sampling/timing.h"
#include "core/cuda/launch.cuh"
#include "core/portable.h"

namespace outrider {
namespace {

using TimedEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

TimedEvent record(Device& device) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  check(cudaEventRecord(event, as_cuda(device).stream()));
  return {event, cudaEventDestroy};
}

constexpr int kLoadsPerThread = 4;

__global__ void read_kernel(const float4* values, int count, float* sink) {
  float sum = 0;
  for (int i = 0; i < kLoadsPerThread; ++i) {
    const int index = (blockIdx.x * kLoadsPerThread + i) * blockDim.x + threadIdx.x;
    const float4 value = values[min(index, count - 1)];
    sum += value.x + value.y + value.z + value.w;
  }
  if (isnan(sum)) *sink = sum;  // never, but the compiler cannot know
}

}  // namespace

double time_graph_us(Device& device, const std::function<void()>& enqueue) {
  constexpr int kReplays = 5;
  const auto graph = device.capture(enqueue);
  std::array<float, 3> runs_ms{};
  for (float& ms : runs_ms) {
    for (int i = 0; i < 2; ++i) graph->replay();  // so that the host is ahead of the GPU
    const TimedEvent start = record(device);
    for (int i = 0; i < kReplays; ++i) graph->replay();
    const TimedEvent end = record(device);
    device.synchronize();
    check(cudaEventElapsedTime(&ms, start.get(), end.get()));
  }
  std::ranges::sort(runs_ms);
  return 1000.0 * runs_ms[1] / kReplays;
}

double time_one_read_us(Device& device, const Buffer<float>& values) {
  constexpr int kThreads = 256;
  const int count = static_cast<int>(values.size() / 4);
  const Buffer<float> sink(device, 1);
  return time_graph_us(device, [&] {
    launch(as_cuda(device), read_kernel,
           {.grid = ceil_div(count, kThreads * kLoadsPerThread), .block = kThreads},
           reinterpret_cast<const float4*>(values.data()), count, sink.data());
  });
}

}  // namespace outrider
