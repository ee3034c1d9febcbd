// A thread block takes one value head of one run through its pages, with S in registers. Decoding
// does everything in that one kernel. For a few long prompts there would be too few blocks, so a
// kernel before it prepares all their pages side by side. Both ways run the same device functions.

#include "engine/ops/cuda/delta_net/state.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kStages = 4;
constexpr int kPagePacks = sizeof(DeltaPage) / kChunkBytes;
constexpr int kFewestPreparedPages = 4;

struct DeltaPlan {
  DeltaNetArgs args;
  const StateRun* runs;
  bool decodes;
  bool reads_early;  // the runs and their states are complete before the kernel starts
};

__device__ StateRun read_run(const StateRun* run) {
  struct Words {
    int4 words[sizeof(StateRun) / sizeof(int4)];
  } read;
#pragma unroll
  for (int i = 0; i < std::ssize(read.words); ++i) {
    read.words[i] = read_early(reinterpret_cast<const int4*>(run) + i);
  }
  return __builtin_bit_cast(StateRun, read);
}

// Those of one head follow each other.
__device__ uint4* prepared_page(const DeltaNetArgs& args, const StateRun& run, int head, int page) {
  const int64_t index = int64_t{head} * args.runs.prefill_pages + run.pages_before + page;
  return static_cast<uint4*>(args.scratch) + index * kPagePacks;
}

// Grid: (value heads, pages, runs).
template <class T>
__global__ void __launch_bounds__(kDeltaThreads, 4)
    prepare_kernel(const __grid_constant__ DeltaNetArgs args) {
  __shared__ DeltaPage page;
  __shared__ typename PagePreparer<T>::Memory memory;
  release_successor();
  await_inputs();
  const StateRun run = read_run(args.runs.prefills + blockIdx.z);
  if (blockIdx.y >= run.pages()) return;
  const RunRows<T> rows{args, run, static_cast<int>(blockIdx.x)};
  const PagePreparer<T> preparer(rows, page, memory);
  preparer.convolve(run.folded + blockIdx.y * kPageTokens, false);
  __syncthreads();
  preparer.relate_rows();
  __syncthreads();
  uint4* out = prepared_page(args, run, blockIdx.x, blockIdx.y);
  for (int i = threadIdx.x; i < kPagePacks; i += kDeltaThreads) {
    out[i] = reinterpret_cast<const uint4*>(&page)[i];
  }
}

// Norms and gates a thread's pack of a page's outputs.
template <class T>
class OutputGate {
 public:
  __device__ explicit OutputGate(const RunRows<T>& rows) : rows_(rows) {}

  __device__ Pack<T> load_gates(int base) const {
    if (!is_new(base)) return {};
    const T* row = rows_.projected(base + page_row()) + rows_.heads().conv_cols();
    return *reinterpret_cast<const Pack<T>*>(row + column());
  }

  __device__ void store(const PageOutputs& outputs, const Pack<T>& gates, int base) const {
    if (!__any_sync(kAllLanes, is_new(base))) return;
    const DeltaNetArgs& args = rows_.args;
    const Floats values = *reinterpret_cast<const Floats*>(&outputs[page_row()][first()]);
    const Floats norm = *reinterpret_cast<const Floats*>(args.norm + first());
    float squares = 0;
#pragma unroll
    for (const float value : values.of) squares = fmaf(value, value, squares);
    const float scale = rsqrtf(sum_over_head(squares) * (1.0F / kDeltaDim) + args.epsilon);
    Pack<T> result;
#pragma unroll
    for (int i = 0; i < kColumnUnit; ++i) {
      result.set(i, swiglu_of(gates.get(i), values.of[i] * scale * norm.of[i]));
    }
    const int64_t row = rows_.batch_row(base + page_row());
    const int cols = args.out.values.cols;
    if (args.out.fp8.present()) {
      store_fp8(args.out.fp8, is_new(base) ? cols : 0, row, column(), result.values);
    } else if (is_new(base)) {
      static_cast<Pack<T>*>(args.out.values.data)[(row * cols + column()) / kColumnUnit] = result;
    }
  }

 private:
  struct alignas(16) Floats {
    float of[kColumnUnit];
  };

  __device__ static int first() { return head_pack() * kColumnUnit; }
  __device__ int column() const { return rows_.head * kDeltaDim + first(); }
  __device__ bool is_new(int base) const {
    return Range{rows_.run.position, rows_.run.end()}.contains(base + page_row());
  }

  const RunRows<T>& rows_;
};

// Takes S through the page at `base`, and stores it wherever it is wanted after that.
template <class T>
__device__ void run_page(const RunRows<T>& rows, int base, const DeltaPage& page,
                         WarpState<T>& state, PageOutputs& outputs) {
  const StateRun& run = rows.run;
  const int next = base + kPageTokens;
  state.run(page, outputs, next < run.end() || next == run.fold_to);
  const auto store = [&](StateId id) { state.store(rows.args.state.matrix(id, rows.head)); };
  if (next == run.fold_to) store(run.state);
#pragma unroll
  for (const StateSave& save : run.saves) {
    if (next == save.position) store(save.snapshot);
  }
}

// Grid: (value heads, runs).
template <class T>
__global__ void __launch_bounds__(kDeltaThreads, 2)
    whole_kernel(const __grid_constant__ DeltaPlan plan) {
  __shared__ DeltaPage page;
  __shared__ typename PagePreparer<T>::Memory memory;
  __shared__ __align__(16) PageOutputs outputs;
  __shared__ StateRun run;  // which spares registers
  release_successor();
  if (!plan.reads_early) await_inputs();
  if (threadIdx.x == 0) run = read_run(plan.runs + blockIdx.y);
  __syncthreads();
  if (run.rows == 0) return await_inputs();
  const RunRows<T> rows{plan.args, run, static_cast<int>(blockIdx.x)};
  const PagePreparer<T> preparer(rows, page, memory);
  const OutputGate<T> gate(rows);
  WarpState<T> state;
  if (run.folded > 0) state.load(plan.args.state.matrix(run.state, rows.head));
  preparer.prefetch(run.folded);
  if (page_row() == 0) prefetch_to_l1(plan.args.norm + head_pack() * kColumnUnit);
  await_inputs();
  for (int base = run.folded; base < run.end(); base += kPageTokens) {
    preparer.convolve(base, plan.decodes);
    const Pack<T> gates = gate.load_gates(base);
    __syncthreads();
    preparer.relate_rows();
    __syncthreads();
    run_page(rows, base, page, state, outputs);
    __syncthreads();
    gate.store(outputs, gates, base);
  }
}

// The same for prepared pages. A page's outputs are finished while the next goes through S.
template <class T>
__global__ void __launch_bounds__(kDeltaThreads, 1)
    prepared_kernel(const __grid_constant__ DeltaNetArgs args) {
  extern __shared__ DeltaPage stages[];
  __shared__ __align__(16) PageOutputs outputs[2];
  release_successor();
  await_inputs();
  const StateRun run = read_run(args.runs.prefills + blockIdx.y);
  const RunRows<T> rows{args, run, static_cast<int>(blockIdx.x)};
  const int pages = run.pages();
  const auto fetch = [&](int page) {
    const uint4* source = prepared_page(args, run, rows.head, page);
    const uint32_t stage = shared_address(&stages[page % kStages]);
#pragma unroll
    for (int turn = 0; turn < kPagePacks; turn += kDeltaThreads) {
      const int i = turn + threadIdx.x;
      if (page < pages && i < kPagePacks) copy_chunk(stage + i * kChunkBytes, source + i);
    }
    commit_copies();
  };
  for (int page = 0; page < kStages - 1; ++page) fetch(page);
  const OutputGate<T> gate(rows);
  WarpState<T> state;
  if (run.folded > 0) state.load(args.state.matrix(run.state, rows.head));
  Pack<T> gates = {};
  for (int page = 0; page <= pages; ++page) {
    const int base = run.folded + page * kPageTokens;
    const Pack<T> next_gates = gate.load_gates(base);
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(page + kStages - 1);
    if (page < pages) run_page(rows, base, stages[page % kStages], state, outputs[page % 2]);
    gate.store(outputs[(page + 1) % 2], gates, base - kPageTokens);
    gates = next_gates;
  }
}

// Grid: (blocks along a ring's row, runs). Once nothing reads the ring any more, a thread puts one
// pack of each row that is still needed into it, and before that into those of the snapshots.
template <class T>
__global__ void keep_kernel(const __grid_constant__ DeltaNetArgs args) {
  release_successor();
  await_inputs();
  const StateRun run = read_run(args.runs.prefills + blockIdx.y);
  const RunRows<T> rows{args, run, 0};
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * kColumnUnit;
  const int gate_column = column - rows.heads().conv_cols();
  if (column >= rows.heads().ring_cols()) return;
  const auto keep = [&](Range positions, StateId target) {
    for (int position = positions.begin; position < positions.end; ++position) {
      const T* source =
          gate_column < 0 ? rows.projected(position) + column : rows.gates(position) + gate_column;
      static_cast<Pack<T>*>(args.state.ring_row(target, position))[column / kColumnUnit] =
          *reinterpret_cast<const Pack<T>*>(source);
    }
  };
#pragma unroll
  for (const StateSave& save : run.saves) {
    if (save.position > 0) keep({save.position - kConvHistory, save.position}, save.snapshot);
  }
  keep({max(run.position, run.fold_to - kConvHistory), run.end()}, run.state);
}

template <class T>
void launch_prefills(CudaDevice& device, const DeltaNetArgs& args) {
  const StateRuns& runs = args.runs;
  const int heads = args.state.heads.value_heads;
  const dim3 grid(heads, runs.prefill_count);
  const bool prepares = runs.most_pages >= kFewestPreparedPages &&
                        sizeof(DeltaPage) * heads * runs.prefill_pages <= args.scratch_bytes &&
                        runs.prefill_pages * heads < 2 * runs.most_pages * device.multiprocessors();
  if (prepares) {
    launch(device, prepare_kernel<T>,
           {.grid = dim3(heads, runs.most_pages, runs.prefill_count),
            .block = kDeltaThreads,
            .starts_early = true},
           args);
    launch(device, prepared_kernel<T>,
           {.grid = grid,
            .block = kDeltaThreads,
            .shared_bytes = kStages * sizeof(DeltaPage),
            .starts_early = true},
           args);
  } else {
    launch(device, whole_kernel<T>, {.grid = grid, .block = kDeltaThreads, .starts_early = true},
           DeltaPlan{args, runs.prefills});
  }
  constexpr int kKeepThreads = 64;
  const int blocks = ceil_div(args.state.heads.ring_cols(), kKeepThreads * kColumnUnit);
  launch(device, keep_kernel<T>,
         {.grid = dim3(blocks, runs.prefill_count), .block = kKeepThreads, .starts_early = true},
         args);
}

}  // namespace

void launch_delta_net(CudaDevice& device, const DeltaNetArgs& args) {
  const DeltaHeads& heads = args.state.heads;
  const StateRuns& runs = args.runs;
  ensure(heads.key_dim == kDeltaDim && heads.value_dim == kDeltaDim,
         "no DeltaNet kernel for heads of ", heads.key_dim, " by ", heads.value_dim);
  with_element_type(args.state.dtype, [&]<class T>(T) {
    if (runs.prefill_count > 0) launch_prefills<T>(device, args);
    if (runs.decode_count == 0) return;
    launch(device, whole_kernel<T>,
           {.grid = dim3(heads.value_heads, runs.decode_count),
            .block = kDeltaThreads,
            .starts_early = true},
           DeltaPlan{args, runs.decodes, true, args.is_settled && runs.prefill_count == 0});
  });
}

}  // namespace outrider
