#pragma once

// Takes the sums of a four-bit GEMM to memory. A lane has two neighbouring outputs of each panel,
// for two neighbouring rows out of every 8, so it stores pairs and a warp whole sectors.

#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/four_bit/codec.cuh"
#include "engine/ops/cuda/gemm/tiling.h"

namespace outrider {

__device__ inline void add_four(float (&sums)[4], float4 more) {
  sums[0] += more.x;
  sums[1] += more.y;
  sums[2] += more.z;
  sums[3] += more.w;
}

// Where a warp's sums go. Its second panel is `panel_distance` rows of the weight further on.
struct WarpPlace {
  RowTile rows;
  int first_output;
  int panel_distance;
};

template <class Codec, int kPanels>
class LaneOutputs {
  using T = typename Codec::T;

 public:
  // Row scales and biases come from far, so make it before the sums.
  __device__ LaneOutputs(const Gemm& gemm, const WarpPlace& place)
      : gemm_(gemm), place_(place), output_(place.first_output + threadIdx.x % kWarpSize / 4 * 2) {
    const Weight& weight = gemm.weight;
    const int outputs = gemm.gated ? 2 * gemm.out.cols : gemm.out.cols;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int row =
          place.rows.expert * outputs + min(output_ + panel * place.panel_distance, outputs - 2);
      if (weight.scales != nullptr)
        scales_[panel] = __ldg(reinterpret_cast<const float2*>(weight.scales + row));
      else
        scales_[panel] = {Codec::kSumScale, Codec::kSumScale};
      biases_[panel] =
          has_bias() ? __ldg(static_cast<const uint32_t*>(gemm.bias.data) + row / 2) : 0;
    }
  }

  template <int kOctets>
  __device__ void store(const float (&sums)[kPanels][kOctets][4]) const {
    if (gemm_.out.dtype == DType::kFloat32) {
      for_each_row<float2>(sums, [&](const float2(&pairs)[kPanels], float2* out) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          if (holds(panel)) out[panel * place_.panel_distance / 2] = biased(pairs[panel], panel);
        }
      });
    } else if (kPanels == 2 && gemm_.gated) {
      for_each_row<uint32_t>(sums, [&](const float2(&pairs)[kPanels], uint32_t* out) {
        const float2 gates = unpack_pair<T>(rounded(pairs[0], 0));
        const float2 ups = unpack_pair<T>(rounded(pairs[kPanels - 1], kPanels - 1));
        if (!holds(0)) return;
        *out = pack_pair<T>(glu_of(gates.x, ups.x, gemm_.gating),
                            glu_of(gates.y, ups.y, gemm_.gating));
      });
    } else {
      for_each_row<uint32_t>(sums, [&](const float2(&pairs)[kPanels], uint32_t* out) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          if (holds(panel)) out[panel * place_.panel_distance / 2] = rounded(pairs[panel], panel);
        }
      });
    }
  }

 private:
  __device__ bool has_bias() const { return gemm_.bias.data != nullptr; }
  __device__ bool holds(int panel) const {
    return output_ + panel * place_.panel_distance < gemm_.out.cols;
  }

  __device__ float2 biased(float2 pair, int panel) const {
    const float2 bias = unpack_pair<T>(biases_[panel]);
    return {pair.x + bias.x, pair.y + bias.y};
  }
  __device__ uint32_t rounded(float2 pair, int panel) const {
    const auto values = same_bits<PairOf<T>>(pack_pair<T>(pair.x, pair.y));
    return same_bits<uint32_t>(__hadd2_rn(values, same_bits<PairOf<T>>(biases_[panel])));
  }

  template <class Pair, int kOctets, class Body>
  __device__ void for_each_row(const float (&sums)[kPanels][kOctets][4], const Body& body) const {
    const int own_row = threadIdx.x % 4 * 2;
    const int stride = gemm_.out.cols / 2;
    Pair* out = static_cast<Pair*>(gemm_.out.data) +
                int64_t{place_.rows.first_row + own_row} * stride + output_ / 2;
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const int row = i / 2 * 8 + i % 2;
      if (own_row + row >= place_.rows.rows) return;
      float2 pairs[kPanels];
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const float(&four)[4] = sums[panel][i / 2];
        pairs[panel] = {four[i % 2] * scales_[panel].x, four[2 + i % 2] * scales_[panel].y};
      }
      body(pairs, out + row * stride);
    }
  }

  const Gemm& gemm_;
  WarpPlace place_;
  int output_;
  float2 scales_[kPanels];
  uint32_t biases_[kPanels];
};

}  // namespace outrider
