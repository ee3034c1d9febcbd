#pragma once

// Copies from global to shared memory that run in the background, and ways to wait for them.

#include <cstdint>

namespace outrider {

inline constexpr int kChunkBytes = 16;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// How long the L2 cache should keep what a copy reads. Gigabytes of weights pass through it in
// every step, and would otherwise push out the small things that each layer needs again.
struct CachePolicy {
  uint64_t bits;

  __device__ static CachePolicy read_once() {
    CachePolicy policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
  __device__ static CachePolicy read_again() {
    CachePolicy policy;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
};

// Starts copying a chunk to the shared address `destination ^ twist`. If it is not `real`, zeros
// arrive and nothing is read. The XOR has to come last: given a cache policy and an address that is
// a sum with a warp-uniform term, CUDA 13.0 assembles an illegal instruction.
__device__ inline void copy_chunk(uint32_t destination, uint32_t twist, const void* source,
                                  bool real, CachePolicy policy) {
  asm volatile(
      "{ .reg .b32 address; xor.b32 address, %0, %1;"
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [address], [%2], 16, %3, %4; }"
      :
      : "r"(destination), "r"(twist), "l"(source), "r"(real ? kChunkBytes : 0), "l"(policy.bits)
      : "memory");
}

__device__ inline void copy_chunk(uint32_t destination, const void* source, bool real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source),
               "r"(real ? kChunkBytes : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Lives in shared memory. It completes a phase each time that `arrivals` threads have arrived.
class PhaseBarrier {
 public:
  __device__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile(
        "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this))
        : "memory");
  }

  // Arrives once all the copies that this thread has started are done.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  // await_phase() without the wait.
  __device__ bool has_completed(int phase) {
    int done;
    asm volatile(
        "{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2;"
        "selp.b32 %0, 1, 0, done; }"
        : "=r"(done)
        : "r"(shared_address(this)), "r"(phase & 1)
        : "memory");
    return done != 0;
  }

  // Phases count from 0. The barrier must not be more than one phase past this one.
  __device__ void await_phase(int phase) {
    for (int done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred done;"
#if __CUDA_ARCH__ >= 900
          "mbarrier.try_wait.parity.shared.b64 done, [%1], %2;"
#else
          "mbarrier.test_wait.parity.shared.b64 done, [%1], %2;"
#endif
          "selp.b32 %0, 1, 0, done; }"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(phase & 1)
          : "memory");
    }
  }

 private:
  uint64_t state_;
};

}  // namespace outrider
