#pragma once

#include <algorithm>

#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "sampling/thread_block.h"

namespace outrider {

// CpuBlock documents the interface.
template <int kSize>
class CudaBlock {
 public:
  static constexpr int kWarps = kSize / kWarpSize;

  struct Shared {
    Scratch scratch;
    uint4 warp_results[kWarps];
    uint64_t cached[kWarpSize];
  };

  __device__ explicit CudaBlock(Shared& shared) : shared_(shared) {}

  __device__ static constexpr int size() { return kSize; }
  __device__ static int thread() { return threadIdx.x; }
  __device__ static bool leads() { return threadIdx.x == 0; }
  __device__ Scratch& scratch() { return shared_.scratch; }
  __device__ static void sync() { __syncthreads(); }

  // One trip to memory for all fields, which read one by one would cost a trip each.
  template <class T>
  __device__ const T& cache(const T& value) {
    static_assert(sizeof(T) <= sizeof(shared_.cached) && alignof(T) == sizeof(uint64_t));
    sync();
    if (thread() < sizeof(T) / sizeof(uint64_t)) {
      shared_.cached[thread()] = reinterpret_cast<const uint64_t*>(&value)[thread()];
    }
    sync();
    return *reinterpret_cast<const T*>(shared_.cached);
  }

  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) {
    const T* results = publish(across_lanes<kWarpSize>(value, combine));
    return across_lanes<kWarps>(results[lane() % kWarps], combine);
  }

  __device__ uint64_t sum_before(uint64_t value) {
    uint64_t through = value;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint64_t earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (lane() >= distance) through += earlier;
    }
    const uint64_t* sums = publish(through);
    for (int earlier = 0; earlier < warp(); ++earlier) through += sums[earlier];
    return through - value;
  }

  __device__ static uint32_t fetch_add(uint32_t& word, uint32_t value) {
    return atomicAdd(&word, value);
  }
  __device__ static void add_to(uint64_t& total, uint64_t value) {
    atomicAdd(reinterpret_cast<unsigned long long*>(&total), value);
  }
  __device__ static void raise_to(uint64_t& maximum, uint64_t value) {
    atomicMax(reinterpret_cast<unsigned long long*>(&maximum), value);
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int warp() { return threadIdx.x / kWarpSize; }

  // A fixed tree over the first kLanes lanes, which the others repeat. All receive the result.
  template <int kLanes, class T, class Combine>
  __device__ static T across_lanes(T value, Combine combine) {
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      uint32_t words[sizeof(T) / sizeof(uint32_t)];
      memcpy(words, &value, sizeof(T));
      for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
      T other;
      memcpy(&other, words, sizeof(T));
      value = combine(value, other);
    }
    return value;
  }

  // A maximum needs no tree: the hardware has it for 32-bit integers.
  template <int kLanes>
  __device__ static float across_lanes(float value, Largest /*combine*/) {
    return float_at(__reduce_max_sync(kAllLanes, ordinal_of(value)));
  }

  template <int kLanes>
  __device__ static uint64_t across_lanes(uint64_t value, Largest /*combine*/) {
    const uint32_t high = __reduce_max_sync(kAllLanes, static_cast<uint32_t>(value >> 32));
    const uint32_t low = value >> 32 == high ? static_cast<uint32_t>(value) : 0;
    return uint64_t{high} << 32 | __reduce_max_sync(kAllLanes, low);
  }

  // Shows the whole block each warp's last value.
  template <class T>
  __device__ const T* publish(const T& value) {
    static_assert(sizeof(T) <= sizeof(uint4));
    T* results = reinterpret_cast<T*>(shared_.warp_results);
    sync();  // the previous results may still have readers
    if (lane() == kWarpSize - 1) results[warp()] = value;
    sync();
    return results;
  }

  Shared& shared_;
};

inline constexpr int kResidentThreads = 1024;  // per multiprocessor, so 64 registers each
// GPUs for data centres hold 32 blocks on a multiprocessor, and the others 16 or 24.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
inline constexpr int kMaxResidentBlocks = 32;
#else
inline constexpr int kMaxResidentBlocks = 16;
#endif

template <class Body>
__global__ void __launch_bounds__(Body::kBlockSize,
                                  std::min(kMaxResidentBlocks, kResidentThreads / Body::kBlockSize))
    pass_kernel(const __grid_constant__ Body body) {
  using Block = CudaBlock<Body::kBlockSize>;
  __shared__ typename Block::Shared shared;
  Block block(shared);
  release_successor();
  await_inputs();
  body(block, static_cast<int>(blockIdx.x));
}

template <class Body>
void cuda_for_each_block(Device& device, int count, const Body& body) {
  launch(as_cuda(device), pass_kernel<Body>,
         {.grid = count, .block = Body::kBlockSize, .uses_pdl = true}, body);
}

}  // namespace outrider
