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

__device__ inline int page_row() { return threadIdx.x / kHeadPacks % kPageTokens; }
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

  Rows parts[3];    // queries, keys and values
  Triangle solve;   // (1 + the strict lower part of beta * D * K K^T)^-1, times each column's beta
  Triangle scores;  // D * Q K^T
  float grown[kPageTokens];      // the decay from the page's start through row t
  float tail[kPageTokens];       // from after row t through the page's end
  float log_grown[kPageTokens];  // to the base 2

  __device__ const Rows& queries() const { return parts[0]; }
  __device__ const Rows& keys() const { return parts[1]; }
  __device__ const Rows& values() const { return parts[2]; }
};
static_assert(sizeof(DeltaPage) == kCudaDeltaPageBytes);

// The operand b for 16 rows, from packs `pack` and the next: registers 0 and 1 are rows 0 to 7.
__device__ inline uint32_t operand_address(const DeltaPage::Rows& rows, int pack) {
  const int lane = threadIdx.x % kWarpSize;
  return shared_address(rows) + swizzled<kHeadPacks>(lane / 16 * 8 + lane % 8, pack + lane / 8 % 2);
}

// What the kernels take. The host works out whatever would cost a thread a division.
struct DeltaPlan {
  DeltaNetArgs args;
  const StateRun* runs;
  int group;
  int key_cols;
  int ring_cols;
  size_t ring_offset;
  uint32_t ring_reciprocal;  // 2^32 / ring_rows, rounded up: exact for any model's positions
  bool decodes = false;
  bool reads_early = false;  // the runs and their states are complete before the kernel starts
  bool rehearses = false;    // see whole_kernel

  DeltaPlan(const DeltaNetArgs& given, const StateRun* given_runs)
      : args(given),
        runs(given_runs),
        group(given.state.heads.group()),
        key_cols(given.state.heads.key_cols()),
        ring_cols(given.state.heads.ring_cols()),
        ring_offset(given.state.ring_offset()),
        ring_reciprocal(UINT32_MAX / given.state.ring_rows + 1) {}
};

// Where the projected rows of one run and value head are: in the batch, or earlier in the ring.
template <class T>
struct RunRows {
  const DeltaPlan& plan;
  const StateRun& run;
  int head = 0;
  int key_head = 0;

  __device__ int value_heads() const { return plan.args.state.heads.value_heads; }
  __device__ int conv_cols() const { return 2 * plan.key_cols + value_heads() * kDeltaDim; }
  __device__ int batch_row(int position) const { return run.first_row + position - run.position; }
  __device__ std::byte* state_at(StateId state) const {
    return plan.args.state.data + static_cast<uint32_t>(state) * plan.args.state.stride_bytes;
  }
  __device__ float* matrix(StateId state) const {
    return reinterpret_cast<float*>(state_at(state)) + head * kDeltaDim * kDeltaDim;
  }
  __device__ T* kept(StateId state, int position) const {
    const uint32_t row =
        position - __umulhi(position, plan.ring_reciprocal) * plan.args.state.ring_rows;
    return reinterpret_cast<T*>(state_at(state) + plan.ring_offset) + row * plan.ring_cols;
  }
  __device__ const T* in_batch(const Matrix& matrix, int position) const {
    return static_cast<const T*>(matrix.data) + int64_t{batch_row(position)} * matrix.cols;
  }
  __device__ const T* projected(int position) const {
    return position < run.position ? kept(run.state, position)
                                   : in_batch(plan.args.projected, position);
  }
  __device__ const T* gates(int position) const {
    return position < run.position ? kept(run.state, position) + conv_cols()
                                   : in_batch(plan.args.gates, position);
  }
  // This thread's first, in the queries (0), the keys (1) or the values (2).
  __device__ int column(int part) const {
    return part * plan.key_cols + (part == 2 ? head : key_head) * kDeltaDim +
           head_pack() * kColumnUnit;
  }
};

// Fills in a DeltaPage. All kDeltaThreads threads make each call. It is mostly latency, so all its
// inputs go to shared memory at once.
template <class T>
class PagePreparer {
 public:
  struct Memory {
    Pack<T> inputs[3][kConvHistory + kPageTokens][kHeadPacks];  // of the convolution
    float4 taps[3][kColumnUnit][kHeadPacks];                    // of each channel of a pack
    float lower[kPageTokens][kPageTokens + 4];
    float beta[kPageTokens];
  };

  __device__ PagePreparer(const RunRows<T>& rows, DeltaPage& page, Memory& memory)
      : rows_(rows), page_(page), memory_(memory) {}

  // Comes once, before the first prepare().
  __device__ void load_weights() {
    const DeltaNetArgs& args = rows_.plan.args;
    const float log_rate = args.log_rate[rows_.head];
    step_bias_ = args.step_bias[rows_.head];
    const int part = page_row() / kConvTaps;
    const int pair = page_row() % kConvTaps;  // of channels
    if (part < 3) {
      const Pack<T> taps = static_cast<const Pack<T>*>(
          args.conv.data)[rows_.column(part) * kConvTaps / kColumnUnit + pair];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        memory_.taps[part][2 * pair + i][head_pack()] = {taps.get(4 * i), taps.get(4 * i + 1),
                                                         taps.get(4 * i + 2), taps.get(4 * i + 3)};
      }
    }
    rate_ = fast_exp2(log_rate * kLog2E) * kLog2E;
    asm volatile("" : "+f"(rate_), "+f"(step_bias_));  // or they would wait behind the loads of S
    // Rows past the run's end keep these zeros, or an earlier page's values.
    for (auto& rows : page_.parts) rows[threadIdx.x] = {};
  }

  // Starts to fetch those inputs of the page at `base` that are at these positions.
  __device__ void fetch(int base, Range positions) const {
    const int first = base - kConvHistory;
    const int end = min(positions.end, base + kPageTokens);
#pragma unroll 1
    for (int position = max(first, positions.begin) + page_row(); position < end;
         position += kPageTokens) {
      const T* source = rows_.projected(max(position, 0));
#pragma unroll
      for (int part = 0; part < 3; ++part) {
        copy_chunk(shared_address(&memory_.inputs[part][position - first][head_pack()]),
                   source + rows_.column(part), position >= 0);
      }
    }
  }

  // Takes in the rows at these positions, once their inputs have been asked for. The page's earlier
  // rows are in already. If it `keeps`, the run's own rows also go into the ring.
  __device__ void prepare(int base, Range positions, bool keeps) const {
    commit_copies();
    if (threadIdx.x >= kDeltaThreads - kWarpSize) open_gates(base, positions.end, keeps);
    await_copies<0>();
    __syncthreads();
    convolve(base, {max(0, positions.begin - base), min(kPageTokens, positions.end - base)}, keeps);
    __syncthreads();
    relate_rows();
    __syncthreads();
  }

 private:
  static constexpr float kLog2E = std::numbers::log2e_v<float>;
  // Float16's largest value. A row past it must not become infinite or NaN, which a zero could not
  // keep out of the earlier rows.
  static constexpr float kLargest = 65504;
  // To the base 2. It is as good as none, and keeps a page's sum of logarithms precise.
  static constexpr float kLeastLogDecay = -64;

  // Half a warp takes one row's values, keys or queries at a time. Only new rows need the last.
  __device__ void convolve(int base, Range rows, bool keeps) const {
    const int first_new = max(rows.begin, rows_.run.position - base);
    const int tasks = 2 * rows.size() + max(0, rows.end - first_new);
#pragma unroll 1
    for (int task = page_row(); task / 2 * 2 < max(tasks, 1); task += kPageTokens) {
      const int part = 2 - (task >= rows.size()) - (task >= 2 * rows.size());
      const int wanted =
          part == 0 ? first_new - 2 * rows.size() : rows.begin - (2 - part) * rows.size();
      const int row = task < tasks ? wanted + task : 0;
      const uint4 result = convolved(part, row);
      if (task >= tasks) continue;
      page_.parts[part][swizzled<kHeadPacks>(row, head_pack()) / kChunkBytes] = result;
      const bool is_keeper = part == 2 || rows_.head == rows_.key_head * rows_.plan.group;
      if (!keeps || row < first_new || !is_keeper) continue;
      *reinterpret_cast<Pack<T>*>(rows_.kept(rows_.run.state, base + row) + rows_.column(part)) =
          memory_.inputs[part][kConvHistory + row][head_pack()];
    }
  }

  // The work of two warps.
  __device__ void relate_rows() const {
    const int warp = threadIdx.x / kWarpSize;
    const int lane = threadIdx.x % kWarpSize;
    if (warp > 1) return;
    const uint32_t left = shared_address(warp == 0 ? page_.keys() : page_.queries());
    float products[2][2][4] = {};  // in two chains
#pragma unroll
    for (int step = 0; step < kDeltaDim / 16; ++step) {
      uint32_t a[4];
      uint32_t b[4];
      load_matrices(a, left + swizzled<kHeadPacks>(lane % 16, 2 * step + lane / 16));
      load_matrices(b, operand_address(page_.keys(), 2 * step));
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

  __device__ uint4 convolved(int part, int row) const {
    uint4 inputs[kConvTaps];
#pragma unroll
    for (int tap = 0; tap < kConvTaps; ++tap) {
      inputs[tap] = *reinterpret_cast<const uint4*>(&memory_.inputs[part][row + tap][head_pack()]);
    }
    float values[kColumnUnit];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kColumnUnit; ++i) {
      const auto input = [&](int tap) {
        const float2 pair = unpack_pair<T>((&inputs[tap].x)[i / 2]);
        return i % 2 == 0 ? pair.x : pair.y;
      };
      const float4 taps = memory_.taps[part][i][head_pack()];
      const float sum =
          fmaf(input(3), taps.w, fmaf(input(2), taps.z, fmaf(input(1), taps.y, input(0) * taps.x)));
      values[i] = fminf(sum * fast_sigmoid(sum), kLargest);
      squares = fmaf(values[i], values[i], squares);
    }
    const float length = sum_over_head(squares) + kDeltaLengthEpsilon;
    const float scale = part == 2 ? 1 : rsqrtf(length * (part == 0 ? kDeltaDim : 1));
#pragma unroll
    for (float& value : values) value *= scale;
    return {pack_pair<T>(values[0], values[1]), pack_pair<T>(values[2], values[3]),
            pack_pair<T>(values[4], values[5]), pack_pair<T>(values[6], values[7])};
  }

  // The series keeps a small result's relative precision.
  __device__ static float softplus(float x) {
    const float power = fast_exp2(x * kLog2E);
    const float series = power * fmaf(power, fmaf(power, 1.0F / 3, -0.5F), 1);
    if (power < 0.02F) return series;
    return x > 20 ? x : __logf(1 + power);
  }

  // A warp's work, of which each half does the same. A row from `end` on changes nothing.
  __device__ void open_gates(int base, int end, bool keeps) const {
    const int row = threadIdx.x % kPageTokens;
    const int position = base + row;
    float beta = 0;
    float log_grown = 0;
    if (position < end) {
      const T* gates = rows_.gates(position) + rows_.head;
      const T b = gates[0];
      const T a = gates[rows_.value_heads()];
      T* kept = rows_.kept(rows_.run.state, position) + rows_.conv_cols() + rows_.head;
      beta = __saturatef(fast_sigmoid(b));
      log_grown = fmaxf(-rate_ * softplus(static_cast<float>(a) + step_bias_), kLeastLogDecay);
      if (keeps && position >= rows_.run.position && page_row() == kPageTokens - 1) {
        kept[0] = b;
        kept[rows_.value_heads()] = a;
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
  float rate_ = 0;  // of the decay, to the base 2
  float step_bias_ = 0;
};

}  // namespace outrider
