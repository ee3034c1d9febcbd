#pragma once

// The wgmma instructions of the GEMM kernel: 64 rows by 8 to 128 columns, over 32 bytes of
// inputs, with the operand b in shared memory.

#include <cuda_fp8.h>

#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {

using Fp8 = __nv_fp8_e4m3;

inline constexpr int kWgmmaBytes = 32;

// An operand that starts further on in shared memory. The sum stays within the address's field.
__device__ inline uint64_t moved_on(uint64_t operand, uint32_t bytes) {
  return (operand & 0xFFFFFFFF00000000) | (static_cast<uint32_t>(operand) + bytes / kChunkBytes);
}

// clang-format off
#define OUTRIDER_SUMS_4 "%0, %1, %2, %3"
#define OUTRIDER_SUMS_8 OUTRIDER_SUMS_4 ", %4, %5, %6, %7"
#define OUTRIDER_SUMS_16 OUTRIDER_SUMS_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define OUTRIDER_SUMS_32 OUTRIDER_SUMS_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OUTRIDER_SUMS_64 OUTRIDER_SUMS_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OUTRIDER_FOUR(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define OUTRIDER_SIXTEEN(i) \
  OUTRIDER_FOUR(i), OUTRIDER_FOUR(i + 1), OUTRIDER_FOUR(i + 2), OUTRIDER_FOUR(i + 3)
#define OUTRIDER_WGMMA(instruction, sums, operands, adds_at, tail, ...)            \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds_at ", 0;"              \
               "wgmma.mma_async.sync.aligned." instruction " {" sums "}, " operands \
               ", adds, 1, 1" tail "; }"                                            \
               : __VA_ARGS__ : "l"(a), "l"(b), "r"(int{adds}))
#define OUTRIDER_BY_WIDTH(types, tail)                                                        \
  if constexpr (kOctets == 1) {                                                               \
    OUTRIDER_WGMMA("m64n8" types, OUTRIDER_SUMS_4, "%4, %5", "%6", tail, OUTRIDER_FOUR(0));   \
  } else if constexpr (kOctets == 2) {                                                        \
    OUTRIDER_WGMMA("m64n16" types, OUTRIDER_SUMS_8, "%8, %9", "%10", tail,                    \
                   OUTRIDER_FOUR(0), OUTRIDER_FOUR(1));                                       \
  } else if constexpr (kOctets == 4) {                                                        \
    OUTRIDER_WGMMA("m64n32" types, OUTRIDER_SUMS_16, "%16, %17", "%18", tail,                 \
                   OUTRIDER_SIXTEEN(0));                                                      \
  } else if constexpr (kOctets == 8) {                                                        \
    OUTRIDER_WGMMA("m64n64" types, OUTRIDER_SUMS_32, "%32, %33", "%34", tail,                 \
                   OUTRIDER_SIXTEEN(0), OUTRIDER_SIXTEEN(4));                                 \
  } else {                                                                                    \
    OUTRIDER_WGMMA("m64n128" types, OUTRIDER_SUMS_64, "%64, %65", "%66", tail,                \
                   OUTRIDER_SIXTEEN(0), OUTRIDER_SIXTEEN(4), OUTRIDER_SIXTEEN(8),             \
                   OUTRIDER_SIXTEEN(12));                                                     \
  }
#define OUTRIDER_FROM_REGISTERS(instruction, sums, operands, ...)                   \
  asm volatile("wgmma.mma_async.sync.aligned." instruction " {" sums "}, " operands \
               ", 1, 1, 1, 0;"                                                      \
               : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define OUTRIDER_FROM_REGISTERS_BY_WIDTH(types)                                               \
  if constexpr (kOctets == 2) {                                                               \
    OUTRIDER_FROM_REGISTERS("m64n16" types, OUTRIDER_SUMS_8, "{%8, %9, %10, %11}, %12",       \
                            OUTRIDER_FOUR(0), OUTRIDER_FOUR(1));                              \
  } else if constexpr (kOctets == 4) {                                                        \
    OUTRIDER_FROM_REGISTERS("m64n32" types, OUTRIDER_SUMS_16, "{%16, %17, %18, %19}, %20",    \
                            OUTRIDER_SIXTEEN(0));                                             \
  } else if constexpr (kOctets == 8) {                                                        \
    OUTRIDER_FROM_REGISTERS("m64n64" types, OUTRIDER_SUMS_32, "{%32, %33, %34, %35}, %36",    \
                            OUTRIDER_SIXTEEN(0), OUTRIDER_SIXTEEN(4));                        \
  } else {                                                                                    \
    OUTRIDER_FROM_REGISTERS("m64n128" types, OUTRIDER_SUMS_64, "{%64, %65, %66, %67}, %68",   \
                            OUTRIDER_SIXTEEN(0), OUTRIDER_SIXTEEN(4), OUTRIDER_SIXTEEN(8),    \
                            OUTRIDER_SIXTEEN(12));                                            \
  }
// clang-format on

// Starts c = a * b^T, plus c if it `adds`. c has kOctets groups of 8 columns.
template <class Element, int kOctets>
__device__ void start_wgmma(float (&c)[kOctets][4], uint64_t a, uint64_t b, bool adds) {
  static_assert(kOctets <= 16 && (kOctets & (kOctets - 1)) == 0);
  if constexpr (std::is_same_v<Element, Fp8>) {
    OUTRIDER_BY_WIDTH("k32.f32.e4m3.e4m3", "")
  } else if constexpr (std::is_same_v<Element, __half>) {
    OUTRIDER_BY_WIDTH("k16.f32.f16.f16", ", 0, 0")
  } else {
    OUTRIDER_BY_WIDTH("k16.f32.bf16.bf16", ", 0, 0")
  }
}

// Starts c += a * b^T, for 16-bit values and an operand a in registers.
template <class T, int kOctets>
__device__ void start_wgmma(float (&c)[kOctets][4], const uint32_t (&a)[4], uint64_t b) {
  static_assert(kOctets >= 2 && kOctets <= 16 && (kOctets & (kOctets - 1)) == 0);
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_FROM_REGISTERS_BY_WIDTH("k16.f32.f16.f16")
  } else {
    OUTRIDER_FROM_REGISTERS_BY_WIDTH("k16.f32.bf16.bf16")
  }
}

#undef OUTRIDER_FROM_REGISTERS_BY_WIDTH
#undef OUTRIDER_FROM_REGISTERS
#undef OUTRIDER_BY_WIDTH
#undef OUTRIDER_WGMMA
#undef OUTRIDER_SIXTEEN
#undef OUTRIDER_FOUR
#undef OUTRIDER_SUMS_64
#undef OUTRIDER_SUMS_32
#undef OUTRIDER_SUMS_16
#undef OUTRIDER_SUMS_8
#undef OUTRIDER_SUMS_4

}  // namespace outrider
