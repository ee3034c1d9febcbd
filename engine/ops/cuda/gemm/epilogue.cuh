#pragma once

// Takes a tile's sums from the registers to memory. A quad of four lanes holds two rows, 8 apart,
// and each lane two neighbouring columns out of every 8. Lanes trade values so that each stores 16
// bytes at a time.

#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/gemm/plan.cuh"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {

__device__ inline int place_in_quad() { return threadIdx.x % 4; }
// The first of this lane's two rows, within the tile.
__device__ inline int own_row() {
  return threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
}

// Word i of lane j changes places with word j of lane i.
__device__ inline void transpose_in_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (place_in_quad() & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const uint32_t got = __shfl_xor_sync(kAllLanes, upper ? words[i] : words[i | bit], bit);
      words[i] = upper ? got : words[i];
      words[i | bit] = upper ? words[i | bit] : got;
    }
  }
}

template <class Shape>
class GemmEpilogue {
 public:
  // A weight with a scale for each row has it applied last. Those scales come from far, so ask
  // early.
  __device__ GemmEpilogue(const GemmPlan& plan, const Tile& tile)
      : plan_(plan), out_(plan.gemm.out), tile_(tile) {
    const int lane = threadIdx.x % kWarpSize;
    if (!has_row_scales() || lane >= Shape::kPanels * Shape::kPanel / 8) return;
    asm volatile(
        "prefetch.global.L1 [%0];" ::"l"(row_scales(lane % Shape::kPanels, lane / Shape::kPanels)));
  }

  __device__ void store(typename Shape::Sums& sums) const {
    if (own_row() - threadIdx.x % kWarpSize / 4 >= tile_.rows) return;
    if (has_row_scales()) apply_row_scales(sums);
    if (out_.dtype == DType::kFloat32) return store_floats(sums);
    if constexpr (Shape::kFp8) {
      out_.dtype == DType::kBFloat16 ? store_rounded<__nv_bfloat16>(sums)
                                     : store_rounded<__half>(sums);
    } else {
      store_rounded<typename Shape::Element>(sums);
    }
  }

 private:
  static constexpr int kOctets = Shape::kPanel / 8;

  __device__ bool has_row_scales() const {
    return Shape::kFp8 && plan_.gemm.weight.block_rows == 1;
  }
  __device__ const float* row_scales(int panel, int octet) const {
    const Weight& weight = plan_.gemm.weight;
    return weight.scales +
           min(weight.rows - 8, tile_.weight_row + panel * plan_.panel_distance + 8 * octet);
  }
  __device__ bool holds(int half, int column) const {
    return own_row() + 8 * half < tile_.rows && column < out_.cols;
  }
  __device__ int out_row(int half) const { return tile_.first_row + own_row() + 8 * half; }
  __device__ int64_t index(int half, int column) const {
    return int64_t{out_row(half)} * out_.cols + column;
  }

  __device__ void apply_row_scales(typename Shape::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Shape::kPanels * kOctets; ++i) {
      const float2 scales = __ldg(
          reinterpret_cast<const float2*>(row_scales(i / kOctets, i % kOctets)) + place_in_quad());
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sums[i / kOctets][i % kOctets][j] *= j % 2 == 0 ? scales.x : scales.y;
    }
  }

  __device__ void store_floats(const typename Shape::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Shape::kPanels * kOctets; ++i) {
      const float(&four)[4] = sums[i / kOctets][i % kOctets];
      const int column = tile_.first_output + 8 * i + 2 * place_in_quad();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (!holds(half, column)) continue;
        *reinterpret_cast<float2*>(static_cast<float*>(out_.data) + index(half, column)) = {
            four[2 * half], four[2 * half + 1]};
      }
    }
  }

  // A gate and its up are rounded first, as they are when they pass through memory.
  template <class T>
  __device__ void store_rounded(const typename Shape::Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t pairs[Shape::kPanels][kOctets];
#pragma unroll
      for (int i = 0; i < Shape::kPanels * kOctets; ++i) {
        const float(&four)[4] = sums[i / kOctets][i % kOctets];
        pairs[i / kOctets][i % kOctets] = pack_pair<T>(four[2 * half], four[2 * half + 1]);
      }
      if (Shape::kPanels == 2 && plan_.gemm.gated) {
        store_glu<T>(pairs[0], pairs[Shape::kPanels - 1], half);
        continue;
      }
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) store_pairs(pairs[panel], half, panel);
    }
  }

  template <class T>
  __device__ void store_glu(const uint32_t (&gates)[kOctets], const uint32_t (&ups)[kOctets],
                            int half) const {
    uint32_t pairs[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float2 gate = unpack_pair<T>(gates[i]);
      const float2 up = unpack_pair<T>(ups[i]);
      pairs[i] = pack_pair<T>(glu_of(gate.x, up.x, plan_.gemm.gating),
                              glu_of(gate.y, up.y, plan_.gemm.gating));
    }
    if (Shape::kPanel == kQuantizingPanel && plan_.gemm.out_fp8.present()) {
      store_fp8_group<T>(pairs, half);
    } else {
      store_pairs(pairs, half, 0);
    }
  }

  __device__ void store_pairs(const uint32_t (&pairs)[kOctets], int half, int panel) const {
#pragma unroll
    for (int octet = 0; octet < kOctets; octet += 4) {
      uint32_t words[4] = {pairs[octet], pairs[octet + 1], pairs[octet + 2], pairs[octet + 3]};
      transpose_in_quad(words);
      const int column = tile_.first_output + panel * Shape::kPanel + 8 * (octet + place_in_quad());
      if (!holds(half, column)) continue;
      *reinterpret_cast<uint4*>(static_cast<uint16_t*>(out_.data) + index(half, column)) = {
          words[0], words[1], words[2], words[3]};
    }
  }

  template <class T>
  __device__ void store_fp8_group(const uint32_t (&pairs)[kOctets], int half) const {
    const Fp8Rows& out = plan_.gemm.out_fp8;
    float top = 0;
#pragma unroll
    for (const uint32_t pair : pairs) {
      top = fmaxf(top, fmaxf(fabsf(unpack_pair<T>(pair).x), fabsf(unpack_pair<T>(pair).y)));
    }
    const Fp8Scale scale(top_of_lanes<4>(top));
    const auto codes_of = [&](int octet) {
      return scale.round(unpack_pair<T>(pairs[octet]).x, unpack_pair<T>(pairs[octet]).y);
    };
    if (holds(half, tile_.first_output) && place_in_quad() == 0) {
      scale.store(out, out_row(half), tile_.first_output / kFp8Group);
    }
#pragma unroll
    for (int octet = 0; octet + 8 <= kOctets; octet += 8) {
      uint32_t words[4];  // each with a pair from two octets
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = codes_of(octet + 2 * i) | codes_of(octet + 2 * i + 1) << 16;
      transpose_in_quad(words);
      constexpr int kLowHalves = 0x5410;
      constexpr int kHighHalves = 0x7632;
      const int column = tile_.first_output + 8 * octet + 16 * place_in_quad();
      if (!holds(half, column)) continue;
      *reinterpret_cast<uint4*>(out.values + index(half, column)) = {
          __byte_perm(words[0], words[1], kLowHalves), __byte_perm(words[2], words[3], kLowHalves),
          __byte_perm(words[0], words[1], kHighHalves),
          __byte_perm(words[2], words[3], kHighHalves)};
    }
  }

  const GemmPlan& plan_;
  const Matrix& out_;
  const Tile& tile_;
};

// The same for swapped operands, where a quad holds two outputs, 8 apart, and each lane two
// neighbouring rows out of every 8. There is little to store, and it goes value by value.
template <class Shape>
class SwappedEpilogue {
 public:
  __device__ SwappedEpilogue(const GemmPlan& plan, const Tile& tile) : plan_(plan), tile_(tile) {
    const Weight& weight = plan.gemm.weight;
#pragma unroll
    for (int i = 0; i < 2 * Shape::kPanels; ++i) {
      const int row = tile.weight_row + i / 2 * plan.panel_distance + own_row() + i % 2 * 8;
      row_scales_[i / 2][i % 2] = Shape::kFp8 && weight.block_rows == 1
                                      ? __ldg(weight.scales + min(row, weight.rows - 1))
                                      : 1;
    }
  }

  __device__ void store(typename Shape::Sums& sums, GroupTops& tops) const {
    if (own_row() >= Shape::kPanel) return;
#pragma unroll
    for (int i = 0; i < Shape::kPanels * kOctets * 4; ++i) {
      sums[i / 4 / kOctets][i / 4 % kOctets][i % 4] *= row_scales_[i / 4 / kOctets][i % 4 / 2];
    }
    plan_.gemm.in.dtype == DType::kBFloat16 ? store_as<__nv_bfloat16>(sums, tops)
                                            : store_as<__half>(sums, tops);
  }

 private:
  static constexpr int kOctets = Shape::kRows / 8;

  template <class T>
  __device__ void store_as(typename Shape::Sums& sums, GroupTops& tops) const {
    const bool gated = Shape::kPanels == 2 && plan_.gemm.gated;
#pragma unroll
    for (int i = 0; i < kOctets * 4 && gated; ++i) {
      float& gate = sums[0][i / 4][i % 4];
      gate = glu_of(static_cast<T>(gate), static_cast<T>(sums[Shape::kPanels - 1][i / 4][i % 4]),
                    plan_.gemm.gating);
    }
    Matrix out = plan_.gemm.out;
    out.rows = tile_.first_row + tile_.rows;
    const int first_output = tile_.first_output + threadIdx.x / kWarpSize * 16;
    if (gated && plan_.gemm.out_fp8.present()) return store_fp8<T>(sums[0], first_output, tops);
    store_transposed_sums<T>(sums[0], out, tile_.first_row, first_output);
    if (Shape::kPanels == 2 && !gated) {
      store_transposed_sums<T>(sums[Shape::kPanels - 1], out, tile_.first_row,
                               first_output + Shape::kPanel);
    }
  }

  template <class T>
  __device__ void store_fp8(const float (&results)[kOctets][4], int first_output,
                            GroupTops& group) const {
    float2 pairs[2 * kOctets];  // of one row's outputs
    float tops[4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      pairs[i] = unpack_pair<T>(pack_pair<T>(results[i / 2][i % 2], results[i / 2][2 + i % 2]));
      tops[i] = fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y));
    }
    group.exchange(tops, first_output % kFp8Group / GroupTops::kWarpOutputs,
                   kFp8Group / Shape::kPanel);
    const Fp8Rows& out = plan_.gemm.out_fp8;
    const int output = first_output + threadIdx.x % kWarpSize / 4;
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const int row = i / 2 * 8 + 2 * place_in_quad() + i % 2;
      if (row >= tile_.rows) return;
      const Fp8Scale scale(tops[i]);
      const uint32_t codes = scale.round(pairs[i].x, pairs[i].y);
      uint8_t* values = out.values + int64_t{tile_.first_row + row} * plan_.gemm.out.cols + output;
      values[0] = codes;
      values[8] = codes >> 8;
      if (output % kFp8Group == 0) scale.store(out, tile_.first_row + row, output / kFp8Group);
    }
  }

  const GemmPlan& plan_;
  const Tile& tile_;
  float row_scales_[Shape::kPanels][2];
};

}  // namespace outrider
