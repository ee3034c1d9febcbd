#pragma once

// Hopper's tensor-core instructions, which the four warps of a warpgroup issue together and which
// run in the background. Each warp's registers have the layout of multiply_add().

#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = kWarpgroupWarps * kWarpSize;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpgroups = true;
#else
inline constexpr bool kHasWarpgroups = false;
#endif

// Keeps the compiler from moving work on these registers past a start or an end of wgmmas.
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

// Lets wgmmas read the shared memory that this thread has filled, after the next barrier.
__device__ inline void publish_to_warpgroups() {
  if constexpr (kHasWarpgroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A group of wgmmas lies between these two.
__device__ inline void open_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kPending groups are unfinished.
template <int kPending>
__device__ void await_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Runs `start`, whose wgmmas read `a` and add to `c`, and then `meanwhile`, and waits for them.
template <class C, class A, class Start, class Meanwhile>
__device__ void run_wgmmas(C& c, A& a, const Start& start, const Meanwhile& meanwhile) {
  pin(c);
  pin(a);
  open_wgmmas();
  start();
  commit_wgmmas();
  meanwhile();
  await_wgmmas<0>();
  pin(c);
}

// An operand that starts `offset` bytes into a shared tile, which is aligned to 1024 bytes and laid
// out by swizzled<8>().
__device__ inline uint64_t describe_operand(uint32_t tile, int offset) {
  constexpr uint64_t kSwizzle128Bytes = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = 8 * 8;       // in chunks, as the address is
  constexpr uint32_t kPlaceInBlock = 0x3FFFF;  // higher bits tell a cluster's blocks apart
  return kSwizzle128Bytes | kEightRows << 32 |
         ((tile & kPlaceInBlock) / kChunkBytes + offset / kChunkBytes);
}

#define OUTRIDER_FOUR(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define OUTRIDER_THIRTY_TWO(i)                                                        \
  OUTRIDER_FOUR(i), OUTRIDER_FOUR(i + 1), OUTRIDER_FOUR(i + 2), OUTRIDER_FOUR(i + 3), \
      OUTRIDER_FOUR(i + 4), OUTRIDER_FOUR(i + 5), OUTRIDER_FOUR(i + 6), OUTRIDER_FOUR(i + 7)
#define OUTRIDER_WGMMA(types)                                                                   \
  asm volatile(                                                                                 \
      "{ .reg .pred adds; setp.ne.b32 adds, %37, 0;"                                            \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." types                                       \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "                      \
      "{%32, %33, %34, %35}, %36, adds, 1, 1, %38; }"                                           \
      : OUTRIDER_THIRTY_TWO(0)                                                                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{kRowMajor}))

// Starts c [64, 64] = a [64, 16] * b [16, 64], plus c if it `adds`. The rows of b's tile are b's
// rows if kRowMajor, and otherwise its columns.
template <class T, bool kRowMajor>
__device__ void start_warpgroup_product(float (*c)[4], const uint32_t (&a)[4], uint64_t b,
                                        bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_WGMMA("f16.f16");
  } else {
    OUTRIDER_WGMMA("bf16.bf16");
  }
}

#undef OUTRIDER_WGMMA
#define OUTRIDER_WGMMA(types)                                                     \
  asm volatile(                                                                   \
      "{ .reg .pred adds; setp.ne.b32 adds, %21, 0;"                              \
      "wgmma.mma_async.sync.aligned.m64n32k16.f32." types                         \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, " \
      "{%16, %17, %18, %19}, %20, adds, 1, 1, 0; }"                               \
      : OUTRIDER_FOUR(0), OUTRIDER_FOUR(1), OUTRIDER_FOUR(2), OUTRIDER_FOUR(3)    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}))

// Starts c [64, 32] = a [64, 16] * b [32, 16]^T, plus c if it `adds`.
template <class T>
__device__ void start_narrow_product(float (*c)[4], const uint32_t (&a)[4], uint64_t b, bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_WGMMA("f16.f16");
  } else {
    OUTRIDER_WGMMA("bf16.bf16");
  }
}

#undef OUTRIDER_WGMMA
#define OUTRIDER_WGMMA(types)                                                                  \
  asm volatile(                                                                                \
      "{ .reg .pred adds; setp.ne.b32 adds, %130, 0;"                                          \
      "wgmma.mma_async.sync.aligned.m64n256k16.f32." types                                     \
      " "                                                                                      \
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "  \
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "  \
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "  \
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "  \
      "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, "    \
      "%103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, "   \
      "%117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "                    \
      "%128, %129, adds, 1, 1, 0, 0; }"                                                        \
      : OUTRIDER_THIRTY_TWO(0), OUTRIDER_THIRTY_TWO(8), OUTRIDER_THIRTY_TWO(16),               \
        OUTRIDER_THIRTY_TWO(24)                                                                \
      : "l"(a), "l"(b), "r"(int{adds}))

// Starts c [64, 256] = a [64, 16] * b [256, 16]^T, plus c if it `adds`.
template <class T>
__device__ void start_wide_product(float (&c)[32][4], uint64_t a, uint64_t b, bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_WGMMA("f16.f16");
  } else {
    OUTRIDER_WGMMA("bf16.bf16");
  }
}

#undef OUTRIDER_WGMMA
#undef OUTRIDER_THIRTY_TWO
#undef OUTRIDER_FOUR

}  // namespace outrider
