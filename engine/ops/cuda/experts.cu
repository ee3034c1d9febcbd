// Routing is a counting sort with no dependence between thread blocks: each one counts all the
// batch's choices for itself, and then copies its own rows to their places.

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kCombineThreads = 64;

__device__ int lane() { return threadIdx.x % kWarpSize; }

__device__ const float* scores_of(const RouteArgs& args, int row) {
  return static_cast<const float*>(args.scores.data) + int64_t{row} * args.scores.cols;
}

// A warp's work. Lane i returns choice i. Each lane holds the keys of neighbouring experts, so at a
// tie the first lane has the lowest id.
template <int kEach>
__device__ int choose_experts(const RouteArgs& args, int row) {
  const int experts = args.routed_experts();
  const bool is_padding = args.batch.slot[row] == kNoSlot;
  float scores[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    scores[i] = scores_of(args, row)[min(lane() * kEach + i, experts - 1)];
  uint32_t keys[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) keys[i] = lane() * kEach + i < experts ? score_key(scores[i]) : 0;
  int choice = args.last_is_shared ? experts : 0;
  for (int rank = 0; rank < args.routed_choices(); ++rank) {
    uint32_t best = 0;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      place = keys[i] > best ? i : place;
      best = max(best, keys[i]);
    }
    const bool ties = best == __reduce_max_sync(kAllLanes, best);
    const int expert = __reduce_min_sync(kAllLanes, ties ? lane() * kEach + place : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kEach; ++i) keys[i] = lane() * kEach + i == expert ? 0 : keys[i];
    if (lane() == rank) choice = expert;
  }
  return is_padding ? kNoExpert : choice;
}

__device__ int choose_experts(const RouteArgs& args, int row) {
  if (args.routed_experts() <= 4 * kWarpSize) return choose_experts<4>(args, row);
  if (args.routed_experts() <= 8 * kWarpSize) return choose_experts<8>(args, row);
  if (args.routed_experts() <= 16 * kWarpSize) return choose_experts<16>(args, row);
  return choose_experts<kMaxExperts / kWarpSize>(args, row);
}

// Stores what choose_experts() gave the warp, with the shares.
__device__ void publish_choices(const RouteArgs& args, int row, int choice) {
  const Routing& routing = args.routing;
  const float* scores = scores_of(args, row);
  const float score = scores[max(choice, 0)];
  const float top = __shfl_sync(kAllLanes, score, 0);
  const bool is_routed = lane() < args.routed_choices();
  const float weight = is_routed ? expf(score - top) : 0;
  const float gain =
      is_routed && args.expert_scales != nullptr ? args.expert_scales[max(choice, 0)] : 1;
  float total = args.renormalizes ? weight : 0;
  for (int expert = lane(); expert < args.routed_experts() && !args.renormalizes;
       expert += kWarpSize) {
    total += expf(scores[expert] - top);
  }
  total = warp_sum(total);
  if (lane() >= routing.top_k) return;
  routing.choices[row * routing.top_k + lane()] = choice;
  routing.shares[row * routing.top_k + lane()] =
      is_routed ? weight / total * gain : 1 / (1 + expf(-score));
}

__global__ void __launch_bounds__(kThreads) choose_kernel(const __grid_constant__ RouteArgs args) {
  release_successor();
  await_inputs();
  const int row = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  if (row < args.routing.rows) publish_choices(args, row, choose_experts(args, row));
}

// The sum of `value` over the thread block's earlier threads.
__device__ int2 sum_before(int2 value) {
  __shared__ int2 totals[kWarps];
  int2 sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int2 earlier = {__shfl_up_sync(kAllLanes, sum.x, distance),
                          __shfl_up_sync(kAllLanes, sum.y, distance)};
    if (lane() >= distance) sum = {sum.x + earlier.x, sum.y + earlier.y};
  }
  if (lane() == kWarpSize - 1) totals[threadIdx.x / kWarpSize] = sum;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / kWarpSize; ++warp)
    sum = {sum.x + totals[warp].x, sum.y + totals[warp].y};
  return {sum.x - value.x, sum.y - value.y};
}

// Adds each expert's first sorted row to `next`. The first thread block also lists the tiles.
__device__ void lay_out_experts(const Routing& routing, const int* counts, int* next) {
  const int each = ceil_div(routing.experts, kThreads);
  const Range own{min(routing.experts, each * static_cast<int>(threadIdx.x)),
                  min(routing.experts, each * static_cast<int>(threadIdx.x + 1))};
  const auto add = [&](int2& rows_and_tiles, int expert) {
    rows_and_tiles.x += round_up(counts[expert], kExpertRowUnit);
    rows_and_tiles.y += routing.tiles_for(counts[expert]);
  };
  int2 sum{};
  for (int expert = own.begin; expert < own.end; ++expert) add(sum, expert);
  sum = sum_before(sum);
  for (int expert = own.begin; expert < own.end; add(sum, expert++)) {
    next[expert] += sum.x;
    if (blockIdx.x == 0) routing.list_tiles(expert, sum.x, counts[expert], sum.y);
  }
  if (blockIdx.x == 0 && threadIdx.x == kThreads - 1) *routing.tile_count = sum.y;
}

// A thread's pack of a row, in the part that starts at `first`; zeros past the row's end.
template <class T>
__device__ Pack<T> load_pack(const Matrix& matrix, int row, int first) {
  const int column = first + threadIdx.x * kColumnUnit;
  if (column >= matrix.cols) return {};
  return static_cast<const Pack<T>*>(
      matrix.data)[(int64_t{row} * matrix.cols + column) / kColumnUnit];
}

// Copies that pack to each of the row's places. Lane i has the place of choice i.
template <class T>
__device__ void spread_pack(const RouteArgs& args, const Pack<T>& pack, int first, int own_place) {
  const int cols = args.in.cols;
  const int column = first + threadIdx.x * kColumnUnit;
  const Fp8Run<kColumnUnit> rounded(pack.values);
  for (int choice = 0; choice < args.routing.top_k; ++choice) {
    const int64_t place = __shfl_sync(kAllLanes, own_place, choice);
    if (args.sorted.fp8.present()) {
      rounded.store(args.sorted.fp8, cols, place, column);
    } else if (column < cols) {
      static_cast<Pack<T>*>(args.sorted.values.data)[(place * cols + column) / kColumnUnit] = pack;
    }
  }
}

// Memory would stand idle until the GEMM has its tiles. So further thread blocks bring the start of
// each row of the chosen experts' weights into L2.
struct ExpertPrefetch {
  int outputs = 0;
  int blocks_each = 1;  // for each choice
  int row_bytes = 0;

  __device__ void start(const Weight& weight, int expert, int part) const {
    const int output = part * kThreads + threadIdx.x;
    if (expert == kNoExpert || output >= outputs) return;
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(weight.row(expert * outputs + output)),
        "r"(row_bytes));
#endif
  }
};

// A lone row needs no sorting: each choice is a tile. Every warp makes the choices for itself. The
// second block publishes them, and any others prefetch.
template <class T>
__global__ void __launch_bounds__(kThreads)
    lone_row_kernel(const __grid_constant__ RouteArgs args, ExpertPrefetch prefetch) {
  const Routing& routing = args.routing;
  release_successor();
  await_inputs();
  Pack<T> pack = blockIdx.x == 0 ? load_pack<T>(args.in, 0, 0) : Pack<T>();
  const int choice = choose_experts(args, 0);
  const int place = lane() * kExpertRowUnit;
  if (blockIdx.x == 0) {
    for (int first = 0; first < args.in.cols; first += kThreads * kColumnUnit) {
      if (first > 0) pack = load_pack<T>(args.in, 0, first);
      spread_pack(args, pack, first, place);
    }
  } else if (blockIdx.x > 1) {
    const int prefetcher = blockIdx.x - 2;
    prefetch.start(args.next, __shfl_sync(kAllLanes, choice, prefetcher / prefetch.blocks_each),
                   prefetcher % prefetch.blocks_each);
  } else if (threadIdx.x < kWarpSize) {
    if (lane() < routing.top_k) {
      routing.places[lane()] = place;
      routing.tiles[lane()] = {max(choice, 0), place, 1};
      *routing.tile_count = choice == kNoExpert ? 0 : routing.top_k;
    }
    publish_choices(args, 0, choice);
  }
}

// With up to kWarps rows each thread block also makes all the choices, which spares a kernel. The
// block after those of the rows then publishes them, and any others prefetch.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sort_kernel(const __grid_constant__ RouteArgs args, int block_rows, ExpertPrefetch prefetch) {
  __shared__ int counts[kMaxExperts];
  __shared__ int next[kMaxExperts];  // the place of this thread block's first row for each expert
  __shared__ int32_t few_choices[kWarps * kMaxTopK];
  const Routing& routing = args.routing;
  const int warp = threadIdx.x / kWarpSize;
  const int first_pair = blockIdx.x * block_rows * routing.top_k;
  const int prefetcher = blockIdx.x - routing.rows - 1;
  release_successor();
  for (int expert = threadIdx.x; expert < routing.experts; expert += kThreads)
    counts[expert] = next[expert] = 0;
  await_inputs();
  const int32_t* choices = routing.rows <= kWarps ? few_choices : routing.choices;
  const int first_row = blockIdx.x * block_rows;
  Pack<T> pack = load_pack<T>(args.in, min(first_row, routing.rows - 1), 0);
  if (routing.rows <= kWarps && warp < routing.rows) {
    const int choice = choose_experts(args, warp);
    if (lane() < routing.top_k) few_choices[warp * routing.top_k + lane()] = choice;
    if (prefetcher == -1) publish_choices(args, warp, choice);
  }
  __syncthreads();
  if (first_pair >= routing.pairs()) {
    if (prefetcher >= 0)
      prefetch.start(args.next, choices[prefetcher / prefetch.blocks_each],
                     prefetcher % prefetch.blocks_each);
    return;
  }

  for (int pair = threadIdx.x; pair < routing.pairs(); pair += kThreads) {
    const int expert = choices[pair];
    if (expert == kNoExpert) continue;
    atomicAdd(&counts[expert], 1);
    if (pair < first_pair) atomicAdd(&next[expert], 1);
  }
  __syncthreads();
  lay_out_experts(routing, counts, next);
  __syncthreads();

  // Every warp works out the places for itself. A row's choices all differ.
  const int end_row = min(routing.rows, first_row + block_rows);
  for (int row = first_row; row < end_row; ++row) {
    const int pair = row * routing.top_k + min(lane(), routing.top_k - 1);
    const int expert = choices[pair];
    int place = next[max(expert, 0)];
    for (int other = first_pair; other < row * routing.top_k; ++other)
      place += choices[other] == expert;
    if (threadIdx.x < routing.top_k) routing.places[pair] = place;
    for (int first = 0; first < args.in.cols; first += kThreads * kColumnUnit) {
      const Pack<T> current = pack;
      const int further = first + kThreads * kColumnUnit;
      pack = further < args.in.cols ? load_pack<T>(args.in, row, further)
                                    : load_pack<T>(args.in, min(row + 1, end_row - 1), 0);
      if (expert != kNoExpert) spread_pack(args, current, first, place);
    }
  }
}

// Grid: (rows, blocks along a row). Lane i of each warp fetches what it needs of choice i. A
// grouped GEMM comes before, so the routing is complete: see Gemm::awaits_routing.
template <class T>
__global__ void __launch_bounds__(kCombineThreads) combine_kernel(CombineArgs args) {
  constexpr int kTurns = 12;
  const Routing& routing = args.routing;
  const int packs = args.out.cols / kColumnUnit;
  const int index = blockIdx.y * kCombineThreads + threadIdx.x;
  release_successor();
  const int pair = blockIdx.x * routing.top_k + min(lane(), routing.top_k - 1);
  const int count = read_early(routing.choices + pair) == kNoExpert ? 0 : routing.top_k;
  const int own_place = read_early(routing.places + pair);
  const float own_share = read_early(routing.shares + pair);
  await_inputs();

  float sums[kColumnUnit] = {};
  for (int first = 0; first < count; first += kTurns) {
    Pack<T> results[kTurns] = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int64_t place = __shfl_sync(kAllLanes, own_place, first + turn);
      if (index >= packs || first + turn >= count) continue;
      results[turn] = static_cast<const Pack<T>*>(args.sorted.data)[place * packs + index];
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const float share = __shfl_sync(kAllLanes, own_share, first + turn);
      if (first + turn >= count) continue;
      for (int i = 0; i < kColumnUnit; ++i) sums[i] = fmaf(share, results[turn].get(i), sums[i]);
    }
  }
  if (args.shared.data != nullptr && count > 0 && index < packs) {
    const int64_t row = blockIdx.x;
    const float score =
        static_cast<const float*>(args.scores.data)[row * args.scores.cols + routing.experts];
    const float share = 1 / (1 + expf(-score));
    const Pack<T> result = static_cast<const Pack<T>*>(args.shared.data)[row * packs + index];
    for (int i = 0; i < kColumnUnit; ++i) sums[i] = fmaf(share, result.get(i), sums[i]);
  }
  Pack<T> out;
  for (int i = 0; i < kColumnUnit; ++i) out.set(i, sums[i]);
  if (index < packs)
    static_cast<Pack<T>*>(args.out.data)[int64_t{blockIdx.x} * packs + index] = out;
}

}  // namespace

void launch_route(CudaDevice& device, const RouteArgs& args) {
  const int rows = args.routing.rows;
  if (rows > kWarps) {
    launch(device, choose_kernel,
           {.grid = ceil_div(rows, kWarps), .block = kThreads, .uses_pdl = true}, args);
  }
  const int block_rows = rows > kWarps ? ceil_div(rows, 2 * device.multiprocessors()) : 1;
  int blocks = ceil_div(rows, block_rows) + (rows <= kWarps ? 1 : 0);
  ExpertPrefetch prefetch;
  if (rows <= kWarps && args.next.present() && !args.next.is_four_bit() &&
      args.next.row_bytes() % 16 == 0) {
    constexpr int kPrefetchedBytes = 6 << 20;  // about what memory delivers in the meantime
    const int outputs = args.next.outputs();
    const int row_bytes = kPrefetchedBytes / (args.routing.pairs() * outputs) / 256 * 256;
    prefetch = {outputs, ceil_div(outputs, kThreads),
                std::min<int>(args.next.row_bytes(), row_bytes)};
    if (row_bytes > 0) blocks += args.routing.pairs() * prefetch.blocks_each;
  }
  with_element_type(args.in.dtype, [&]<class T>(T) {
    const LaunchShape shape{.grid = blocks, .block = kThreads, .uses_pdl = true};
    if (rows == 1) return launch(device, lone_row_kernel<T>, shape, args, prefetch);
    launch(device, sort_kernel<T>, shape, args, block_rows, prefetch);
  });
}

void launch_combine(CudaDevice& device, const CombineArgs& args) {
  const dim3 grid(args.routing.rows, ceil_div(args.out.cols, kCombineThreads * kColumnUnit));
  with_element_type(args.out.dtype, [&]<class T>(T) {
    launch(device, combine_kernel<T>, {.grid = grid, .block = kCombineThreads, .uses_pdl = true},
           args);
  });
}

}  // namespace outrider
