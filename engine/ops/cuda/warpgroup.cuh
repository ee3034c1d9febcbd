#pragma once

// Hopper's tensor-core instructions, which the four warps of a warpgroup issue together and which
// run in the background. Each warp's registers have the layout of multiply_add().

#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpgroups = true;
#else
inline constexpr bool kHasWarpgroups = false;
#endif

// Keeps the compiler from moving work on these registers past a start or an end of products.
template <class Word, int kGroups>
__device__ void pin(Word (&registers)[kGroups][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("" : "+f"(registers[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(registers[i / 4][i % 4])::"memory");
    }
  }
}

// Lets products read the shared memory that this thread has filled, after the next barrier.
__device__ inline void publish_to_warpgroups() {
  if constexpr (kHasWarpgroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Runs `start`, whose products read `a` and add to `c`, and then `meanwhile`, and waits for them.
template <class C, class A, class Start, class Meanwhile>
__device__ void run_warpgroup_products(C& c, A& a, const Start& start, const Meanwhile& meanwhile) {
  pin(c);
  pin(a);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  start();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  meanwhile();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(c);
}

#define OUTRIDER_FOUR(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define OUTRIDER_WGMMA(types)                                                                     \
  asm volatile(                                                                                   \
      "{ .reg .pred adds; setp.ne.b32 adds, %37, 0;"                                              \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." types                                         \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "   \
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "                        \
      "{%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"                                             \
      : OUTRIDER_FOUR(0), OUTRIDER_FOUR(1), OUTRIDER_FOUR(2), OUTRIDER_FOUR(3), OUTRIDER_FOUR(4), \
        OUTRIDER_FOUR(5), OUTRIDER_FOUR(6), OUTRIDER_FOUR(7)                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "r"(int{adds}),              \
        "n"(int{kRowMajor}))

// Starts c [64, 64] = a [64, 16] * b [16, 64], plus c if it `adds`. b starts `offset` bytes into a
// shared tile that is aligned to 1024 bytes and laid out by swizzled<8>(). The tile's rows are b's
// rows if kRowMajor, and otherwise its columns.
template <class T, bool kRowMajor>
__device__ void start_warpgroup_product(float (*c)[4], const uint32_t (&a)[4], uint32_t tile,
                                        int offset, bool adds) {
  constexpr uint64_t kSwizzle128Bytes = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = 8 * 8;  // in chunks, as the address is
  const uint64_t descriptor =
      kSwizzle128Bytes | kEightRows << 32 | (tile / kChunkBytes + offset / kChunkBytes);
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_WGMMA("f16.f16");
  } else {
    OUTRIDER_WGMMA("bf16.bf16");
  }
}

#undef OUTRIDER_WGMMA
#undef OUTRIDER_FOUR

}  // namespace outrider
