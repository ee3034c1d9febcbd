#pragma once

// DeltaNet's chunked form, with a KV page for a chunk. With S the state at the page's start, and
// D[t][j] the decay from row j to row t:
//   W = V - grown * K S^T                     what S fails to recall
//   U = solve W                               each row's update, given the updates before it
//   O = grown * Q S^T + scores U
//   S = grown[last] * S + (tail * U)^T K
// Row t of `solve` and `scores` depends on the rows up to t, and is zero past its diagonal. So a
// row's bits are the same whether its page is whole, ends at that row, or goes on with drafts.
//
// This file prepares what does not depend on S.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/fast_math.cuh"
#include "engine/ops/cuda/ops.h"
#include "engine/ops/cuda/tensor_core.cuh"

namespace outrider {

inline constexpr int kDeltaDim = kCudaDeltaHeadDim;
inline constexpr int kHeadPacks = kDeltaDim / kColumnUnit;
// A thread has one pack of one row of the page.
inline constexpr int kDeltaThreads = kPageTokens * kHeadPacks;

__device__ inline int page_row() { return threadIdx.x / kHeadPacks; }
__device__ inline int head_pack() { return threadIdx.x % kHeadPacks; }

__device__ inline float sum_over_head(float value) {
#pragma unroll
  for (int distance = kHeadPacks / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// For one value head. The values have 16 bits.
struct alignas(16) DeltaPage {
  using Rows = uint4[kPageTokens * kHeadPacks];  // laid out by swizzled<kHeadPacks>()
  using Triangle = uint16_t[kPageTokens][kPageTokens + 8];

  Rows queries;
  Rows keys;
  Rows values;
  Triangle solve;   // (1 + the strict lower part of beta * D * K K^T)^-1, times each column's beta
  Triangle scores;  // D * Q K^T
  float grown[kPageTokens];      // the decay from the page's start through row t
  float tail[kPageTokens];       // from after row t through the page's end
  float log_grown[kPageTokens];  // to the base 2
};
static_assert(sizeof(DeltaPage) == kCudaDeltaPageBytes);

// The operand b for 16 rows, from packs `pack` and the next: registers 0 and 1 are rows 0 to 7.
__device__ inline uint32_t operand_address(const DeltaPage::Rows& rows, int pack) {
  const int lane = threadIdx.x % kWarpSize;
  return shared_address(rows) + swizzled<kHeadPacks>(lane / 16 * 8 + lane % 8, pack + lane / 8 % 2);
}

// Where the projected rows of one run and value head are: in the batch, or earlier in the ring.
template <class T>
struct RunRows {
  const DeltaNetArgs& args;
  const StateRun& run;
  int head;

  __device__ const DeltaHeads& heads() const { return args.state.heads; }
  __device__ int64_t batch_row(int position) const {
    return run.first_row + position - run.position;
  }
  __device__ T* kept(int position) const {
    return static_cast<T*>(args.state.ring_row(run.state, position));
  }
  __device__ const T* projected(int position) const {
    if (position < run.position) return kept(position);
    return static_cast<const T*>(args.projected.data) + batch_row(position) * args.projected.cols;
  }
  __device__ const T* gates(int position) const {
    if (position < run.position) return kept(position) + heads().conv_cols();
    return static_cast<const T*>(args.gates.data) + batch_row(position) * args.gates.cols;
  }
  // This thread's first, in the queries (0), the keys (1) or the values (2).
  __device__ int column(int part) const {
    const int own = part == 2 ? head : head / heads().group();
    return part * heads().key_cols() + own * kDeltaDim + head_pack() * kColumnUnit;
  }
};

// Fills in a DeltaPage. All kDeltaThreads threads make each call, with a barrier after each.
template <class T>
class PagePreparer {
 public:
  struct Memory {
    float lower[kPageTokens][kPageTokens + 4];
    float beta[kPageTokens];
  };

  __device__ PagePreparer(const RunRows<T>& rows, DeltaPage& page, Memory& memory)
      : rows_(rows), page_(page), memory_(memory) {}

  // Asks for what convolve() will read and no running kernel writes.
  __device__ void prefetch(int base) const {
    const int position = base - kConvHistory + page_row();
#pragma unroll
    for (int part = 0; part < 3; ++part) {
      if (page_row() == 0) prefetch_to_l1(taps_of(part));
      for (int kept = position; kept < rows_.run.position; kept += kPageTokens) {
        if (kept < 0 || head_pack() % 8 != 0) continue;
        prefetch_to_l2(rows_.kept(kept) + rows_.column(part));
        if (part == 0) prefetch_to_l2(rows_.gates(kept) + rows_.head);
      }
    }
    if (threadIdx.x < 2) {
      prefetch_to_l1((threadIdx.x == 0 ? rows_.args.log_rate : rows_.args.step_bias) + rows_.head);
    }
  }

  // If it `keeps`, the run's own rows also go into the ring.
  __device__ void convolve(int base, bool keeps) const {
    const int position = base + page_row();
    const StateRun& run = rows_.run;
    const bool is_real = position < run.end();
    const bool is_new = is_real && position >= run.position;
    const T* sources[kConvTaps];
#pragma unroll
    for (int tap = 0; tap < kConvTaps; ++tap) {
      const int source = position - kConvHistory + tap;
      sources[tap] = is_real && source >= 0 ? rows_.projected(source) : nullptr;
    }
    // The last rows of a page are the likeliest to have nothing else to do.
    if (threadIdx.x >= kDeltaThreads - kWarpSize) open_gates(base, keeps);
    const bool keeps_keys = keeps && is_new && rows_.head % rows_.heads().group() == 0;
    if (!__any_sync(kAllLanes, is_real)) {
      own_pack(page_.queries) = own_pack(page_.keys) = own_pack(page_.values) = {};
      return;
    }
    own_pack(page_.queries) = convolved<0>(sources, keeps_keys ? rows_.kept(position) : nullptr);
    own_pack(page_.keys) = convolved<1>(sources, keeps_keys ? rows_.kept(position) : nullptr);
    own_pack(page_.values) =
        convolved<2>(sources, keeps && is_new ? rows_.kept(position) : nullptr);
  }

  // The work of two warps.
  __device__ void relate_rows() const {
    const int warp = threadIdx.x / kWarpSize;
    const int lane = threadIdx.x % kWarpSize;
    if (warp > 1) return;
    const uint32_t left = shared_address(warp == 0 ? page_.keys : page_.queries);
    float products[2][2][4] = {};  // in two chains
#pragma unroll
    for (int step = 0; step < kDeltaDim / 16; ++step) {
      uint32_t a[4];
      uint32_t b[4];
      load_matrices(a, left + swizzled<kHeadPacks>(lane % 16, 2 * step + lane / 16));
      load_matrices(b, operand_address(page_.keys, 2 * step));
      multiply_add<T>(products[step % 2][0], a, b[0], b[1]);
      multiply_add<T>(products[step % 2][1], a, b[2], b[3]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 4 + i % 4 / 2 * 8;
      const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const float product = products[0][i / 4][i % 4] + products[1][i / 4][i % 4];
      const float decayed = product * fast_exp2(page_.log_grown[row] - page_.log_grown[column]);
      if (warp == 0) {
        memory_.lower[row][column] = decayed * memory_.beta[row];
      } else {
        page_.scores[row][column] = column <= row ? pack_pair<T>(decayed, 0) : 0;
      }
    }
    __syncwarp();
    if (warp == 0 && lane < kPageTokens) substitute(lane);
  }

 private:
  // Float16's largest value. A row past it must not become infinite or NaN, which a zero could not
  // keep out of the earlier rows.
  static constexpr float kLargest = 65504;
  // To the base 2. It is as good as none, and keeps a page's sum of logarithms precise.
  static constexpr float kLeastLogDecay = -64;

  __device__ static uint4& own_pack(DeltaPage::Rows& rows) {
    return rows[swizzled<kHeadPacks>(page_row(), head_pack()) / kChunkBytes];
  }

  __device__ const Pack<T>* taps_of(int part) const {
    return static_cast<const Pack<T>*>(rows_.args.conv.data) +
           rows_.column(part) * kConvTaps / kColumnUnit;
  }

  template <int kPart>
  __device__ uint4 convolved(const T* (&sources)[kConvTaps], T* kept) const {
    const int column = rows_.column(kPart);
    Pack<T> inputs[kConvTaps] = {};
#pragma unroll
    for (int tap = 0; tap < kConvTaps; ++tap) {
      if (sources[tap] != nullptr)
        inputs[tap] = *reinterpret_cast<const Pack<T>*>(sources[tap] + column);
    }
    float values[kColumnUnit];
    float squares = 0;
#pragma unroll
    for (int pair = 0; pair < kColumnUnit / 2; ++pair) {
      const uint4 words = __ldg(reinterpret_cast<const uint4*>(taps_of(kPart)) + pair);
      const auto taps = __builtin_bit_cast(Pack<T>, words);
#pragma unroll
      for (int i = 2 * pair; i < 2 * pair + 2; ++i) {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < kConvTaps; ++tap) {
          sum = fmaf(inputs[tap].get(i), taps.get(i % 2 * kConvTaps + tap), sum);
        }
        values[i] = fminf(sum * fast_sigmoid(sum), kLargest);
        squares = fmaf(values[i], values[i], squares);
      }
    }
    if (kept != nullptr) *reinterpret_cast<Pack<T>*>(kept + column) = inputs[kConvHistory];
    if constexpr (kPart < 2) {
      const float scale =
          rsqrtf((sum_over_head(squares) + kDeltaLengthEpsilon) * (kPart == 0 ? kDeltaDim : 1));
#pragma unroll
      for (float& value : values) value *= scale;
    }
    return {pack_pair<T>(values[0], values[1]), pack_pair<T>(values[2], values[3]),
            pack_pair<T>(values[4], values[5]), pack_pair<T>(values[6], values[7])};
  }

  // A warp's work, of which each half does the same. A row past the run's end changes nothing.
  __device__ void open_gates(int base, bool keeps) const {
    const int row = threadIdx.x % kPageTokens;
    const int position = base + row;
    const int head = rows_.head;
    const DeltaHeads& heads = rows_.heads();
    float beta = 0;
    float log_grown = 0;
    if (position < rows_.run.end()) {
      const T b = rows_.gates(position)[head];
      const T a = rows_.gates(position)[heads.value_heads + head];
      const float x = static_cast<float>(a) + rows_.args.step_bias[head];
      const float step = x > 20 ? x : log1pf(expf(x));
      const float rate = expf(rows_.args.log_rate[head]) * std::numbers::log2e_v<float>;
      beta = __saturatef(fast_sigmoid(b));
      log_grown = fmaxf(-rate * step, kLeastLogDecay);
      if (keeps && position >= rows_.run.position && page_row() == kPageTokens - 1) {
        T* kept = rows_.kept(position) + heads.conv_cols();
        kept[head] = b;
        kept[heads.value_heads + head] = a;
      }
    }
#pragma unroll
    for (int distance = 1; distance < kPageTokens; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, log_grown, distance, kPageTokens);
      if (row >= distance) log_grown += earlier;
    }
    const float log_whole = __shfl_sync(kAllLanes, log_grown, kPageTokens - 1);
    if (page_row() != kPageTokens - 1) return;
    memory_.beta[row] = beta;
    page_.log_grown[row] = log_grown;
    page_.grown[row] = fast_exp2(log_grown);
    page_.tail[row] = fast_exp2(log_whole - log_grown);
  }

  // Forward substitution.
  __device__ void substitute(int column) const {
    float solved[kPageTokens];
#pragma unroll
    for (int row = 0; row < kPageTokens; ++row) {
      float value = row == column ? memory_.beta[column] : 0;
#pragma unroll
      for (int earlier = 0; earlier < row; ++earlier) {
        value = fmaf(-memory_.lower[row][earlier], solved[earlier], value);
      }
      solved[row] = value;
    }
#pragma unroll
    for (int row = 0; row < kPageTokens; ++row) {
      page_.solve[row][column] = pack_pair<T>(solved[row], 0);
    }
  }

  const RunRows<T>& rows_;
  DeltaPage& page_;
  Memory& memory_;
};

}  // namespace outrider
