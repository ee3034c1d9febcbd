#pragma once

// One warp's tensor-core instructions, and the loads and stores in their layout.

#include <cstdint>
#include <type_traits>

#include "core/cuda/element.cuh"
#include "core/cuda/warp.cuh"
#include "core/matrix.h"
#include "engine/ops/cuda/async_copy.cuh"

namespace outrider {

// In a shared tile whose rows have kChunks chunks, a row's addresses are XORed with this. Then the
// same chunk of eight consecutive rows falls in eight different groups of banks.
template <int kChunks>
__device__ uint32_t twist_of(unsigned row) {
  return (kChunks >= 8 ? row % 8 : row / 2 % 4) * kChunkBytes;
}

// Where a chunk lies in such a tile.
template <int kChunks>
__device__ uint32_t swizzled(int row, int chunk) {
  return row * kChunks * kChunkBytes + (chunk * kChunkBytes ^ twist_of<kChunks>(row));
}

// Loads four 8 x 8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline void load_matrices(uint32_t (&out)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}

__device__ inline void load_matrices_transposed(uint32_t (&out)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}

// The reverse of load_matrices(), from Hopper on.
__device__ inline void store_matrices(uint32_t address, const uint32_t (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

// c [16, 8] += a [16, 16] * b [16, 8]. Lane l holds, of c, columns 2 * (l % 4) and the next, in
// row l / 4 (c[0], c[1]) and in row l / 4 + 8 (c[2], c[3]).
template <class T>
__device__ void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

// Stores the sums of 16 outputs, which were the operand a, for groups of 8 rows, which were b.
template <class T, int kGroups>
__device__ void store_transposed_sums(const float (&sums)[kGroups][4], const Matrix& out,
                                      int first_row, int first_output) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) {
    const int output = first_output + lane / 4 + i % 4 / 2 * 8;
    const int row = first_row + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row >= out.rows || output >= out.cols) continue;
    const size_t index = static_cast<size_t>(row) * out.cols + output;
    if (out.dtype == DType::kFloat32) {
      static_cast<float*>(out.data)[index] = sums[i / 4][i % 4];
    } else {
      static_cast<T*>(out.data)[index] = static_cast<T>(sums[i / 4][i % 4]);
    }
  }
}

// Two values rounded to T, the first in the low half.
template <class T>
__device__ uint32_t pack_pair(float first, float second) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <class T>
__device__ float2 unpack_pair(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return {__half2float(__ushort_as_half(pair)), __half2float(__ushort_as_half(pair >> 16))};
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

}  // namespace outrider
