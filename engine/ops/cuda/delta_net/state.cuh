#pragma once

// The part of the chunked form that goes through S. See page.cuh.

#include "engine/ops/cuda/delta_net/page.cuh"

namespace outrider {

// A page's outputs before their norm. The padding spreads a warp's stores over the banks.
using PageOutputs = float[kPageTokens][kDeltaDim + 4];

// A warp's 16 rows of S [values, keys], as the tensor cores' sums. Every product is transposed, so
// that S and U are the operand a and never leave the registers.
template <class T>
class WarpState {
 public:
  // In memory S has the registers' order.
  __device__ void load(const float* matrix) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float4 sums =
          __ldcs(reinterpret_cast<const float4*>(matrix) + threadIdx.x + tile * kDeltaThreads);
      memcpy(sums_[tile], &sums, sizeof(sums));
    }
  }

  __device__ void store(float* matrix) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float* sums = sums_[tile];
      __stcs(reinterpret_cast<float4*>(matrix) + threadIdx.x + tile * kDeltaThreads,
             {sums[0], sums[1], sums[2], sums[3]});
    }
  }

  // Works out the page's outputs, and if it `folds` moves S to the page's end.
  __device__ void run(const DeltaPage& page, PageOutputs& outputs, bool folds) {
    Block recalled = {};
    Block attended = {};
#pragma unroll
    for (int step = 0; step < kTiles / 2; ++step) {
      uint32_t state[4];
      round(sums_ + 2 * step, state);
      multiply(recalled, state, operand_address(page.keys(), 2 * step));
      multiply(attended, state, operand_address(page.queries(), 2 * step));
    }
    uint32_t operand[4];
    load_matrices_transposed(operand, operand_address(page.values(), 2 * warp()));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float2 values = unpack_pair<T>(operand[i / 2]);
      const float grown = page.grown[row_of(i)];
      float& missed = recalled[i / 4][i % 4];
      missed = fmaf(-grown, missed, i % 2 == 0 ? values.x : values.y);
      attended[i / 4][i % 4] *= grown;
    }
    round(recalled, operand);
    Block updates = {};
    multiply(updates, operand, triangle_address(page.solve));
    round(updates, operand);
    multiply(attended, operand, triangle_address(page.scores));
    if (folds) fold(page, updates);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      outputs[row_of(i)][warp() * 16 + lane() / 4 + i % 4 / 2 * 8] = attended[i / 4][i % 4];
    }
  }

 private:
  static constexpr int kTiles = kDeltaDim / 8;
  using Block = float[2][4];  // [the warp's 16 values, the page's 16 rows]

  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  // The page's row of element i of a Block.
  __device__ static int row_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  __device__ static uint32_t triangle_address(const DeltaPage::Triangle& triangle) {
    return shared_address(&triangle[lane() / 16 * 8 + lane() % 8][lane() / 8 % 2 * 8]);
  }

  // Two tiles of sums as an operand a. It never becomes infinite: see PagePreparer::kLargest.
  __device__ static void round(const float (*sums)[4], uint32_t (&operand)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &sums[i / 2][i % 2 * 2];
      if constexpr (std::is_same_v<T, __half>) {
        asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;"
            : "=r"(operand[i])
            : "f"(pair[1]), "f"(pair[0]));
      } else {
        operand[i] = pack_pair<T>(pair[0], pair[1]);
      }
    }
  }

  __device__ static void multiply(Block& sums, const uint32_t (&a)[4], uint32_t b_address) {
    uint32_t b[4];
    load_matrices(b, b_address);
    multiply_add<T>(sums[0], a, b[0], b[1]);
    multiply_add<T>(sums[1], a, b[2], b[3]);
  }

  __device__ void fold(const DeltaPage& page, Block& updates) {
#pragma unroll
    for (int i = 0; i < 8; ++i) updates[i / 4][i % 4] *= page.tail[row_of(i)];
    uint32_t operand[4];
    round(updates, operand);
    const float decay = page.grown[kPageTokens - 1];
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      uint32_t keys[4];
      load_matrices_transposed(keys, shared_address(page.keys()) +
                                         swizzled<kHeadPacks>(lane() % 16, tile + lane() / 16));
#pragma unroll
      for (int i = 0; i < 8; ++i) sums_[tile + i / 4][i % 4] *= decay;
      multiply_add<T>(sums_[tile], operand, keys[0], keys[1]);
      multiply_add<T>(sums_[tile + 1], operand, keys[2], keys[3]);
    }
  }

  float sums_[kTiles][4] = {};
};

}  // namespace outrider
