#pragma once

// Barriers for some of a block's warps, which may reach them from different places in the code.
// Number 0 is that of __syncthreads().

namespace outrider {

// Waits until this many threads have come to the barrier.
__device__ inline void await_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts among them, and goes on.
__device__ inline void pass_barrier(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

}  // namespace outrider
