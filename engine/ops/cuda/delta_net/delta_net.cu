// A thread block takes one value head of one run through its pages, with S in registers. Decoding
// does everything in that one kernel. For a few long prompts there would be too few blocks, so a
// kernel before it prepares all their pages side by side. Both ways run the same device functions.

#include <climits>

#include "engine/ops/cuda/delta_net/state.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kStages = 4;
constexpr int kPagePacks = sizeof(DeltaPage) / kChunkBytes;
constexpr int kFewestPreparedPages = 4;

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

// The grids' first two dimensions are a key head's value heads, and the key heads.
template <class T>
__device__ RunRows<T> own_rows(const DeltaPlan& plan, const StateRun& run) {
  const int key_head = blockIdx.y;
  return {plan, run, key_head * plan.group + static_cast<int>(blockIdx.x), key_head};
}

// The third is the pages of all runs.
template <class T>
__global__ void __launch_bounds__(kDeltaThreads, 5)
    prepare_kernel(const __grid_constant__ DeltaPlan plan) {
  __shared__ DeltaPage page;
  __shared__ typename PagePreparer<T>::Memory memory;
  release_successor();
  await_inputs();
  const DeltaNetArgs& args = plan.args;
  const StateRun* found = plan.runs + args.runs.prefill_count - 1;
  while (found > plan.runs && found->pages_before > blockIdx.z) --found;
  const StateRun run = *found;
  const int number = blockIdx.z - run.pages_before;
  const RunRows<T> rows = own_rows<T>(plan, run);
  PagePreparer<T> preparer(rows, page, memory);
  const int base = run.folded + number * kPageTokens;
  const Range positions{-kConvHistory, run.end()};
  preparer.fetch(base, positions);
  preparer.load_weights();
  preparer.prepare(base, positions, false);
  uint4* out = prepared_page(args, run, rows.head, number) + threadIdx.x;
#pragma unroll
  for (int first = 0; first < kPagePacks; first += kDeltaThreads) {
    if (first + threadIdx.x >= kPagePacks) break;
    out[first] = reinterpret_cast<const uint4*>(&page)[first + threadIdx.x];
  }
}

// Norms and gates a thread's pack of a page's outputs.
template <class T>
class OutputGate {
 public:
  using Norm = float[kDeltaDim];

  // The norm's weights are there after the next wait for copies, and barrier.
  __device__ OutputGate(const RunRows<T>& rows, Norm& norm) : rows_(rows), norm_(norm) {
    const int first = page_row() * kHeadPacks * 4 + head_pack() * 4;
    if (first < kDeltaDim) copy_chunk(shared_address(norm + first), rows.plan.args.norm + first);
  }

  __device__ void fetch_gates(int base, Pack<T>& gates) const {
    if (!is_new(base)) return;
    copy_chunk(shared_address(&gates),
               rows_.in_batch(rows_.plan.args.projected, base + page_row()) + rows_.conv_cols() +
                   column());
  }

  __device__ void store(const PageOutputs& outputs, const Pack<T> gates, int base,
                        bool rehearses = false) const {
    if (!__any_sync(kAllLanes, is_new(base) || rehearses)) return;
    const bool stores = is_new(base) && !rehearses;
    const DeltaNetArgs& args = rows_.plan.args;
    const Floats values = *reinterpret_cast<const Floats*>(&outputs[page_row()][first()]);
    const Floats norm = *reinterpret_cast<const Floats*>(norm_ + first());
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
      store_fp8(args.out.fp8, stores ? cols : 0, row, column(), result.values);
    } else if (stores) {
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
  const Norm& norm_;
};

// Takes S through the page at `base`, and stores it wherever it is wanted after that.
template <class T>
__device__ void run_page(const RunRows<T>& rows, int base, const DeltaPage& page,
                         WarpState<T>& state, PageOutputs& outputs, bool rehearses = false) {
  const StateRun& run = rows.run;
  const int next = rehearses ? INT_MAX : base + kPageTokens;
  static_assert(kMaxSavesPerChunk == 2);
  int wanted = (next == run.saves[0].position) | (next == run.saves[1].position) << 1 |
               (next == run.fold_to) << kMaxSavesPerChunk;
  state.run(page, outputs, next < run.end() || wanted != 0);
#pragma unroll 1
  for (; wanted != 0; wanted &= wanted - 1) {
    const int index = __ffs(wanted) - 1;
    state.store(rows.matrix(index < kMaxSavesPerChunk ? run.saves[index].snapshot : run.state));
  }
}

// The third is the runs. With few of them, most of the time would go to fetching instructions that
// run once. So while the projection is still running, it `rehearses` on the ring's rows.
template <class T>
__global__ void __launch_bounds__(kDeltaThreads, 2)
    whole_kernel(const __grid_constant__ DeltaPlan plan) {
  __shared__ DeltaPage page;
  extern __shared__ __align__(16) std::byte memory[];  // the preparer's
  __shared__ __align__(16) PageOutputs outputs;
  __shared__ __align__(16) typename OutputGate<T>::Norm norm;
  __shared__ Pack<T> gates[kDeltaThreads];
  __shared__ StateRun run;  // which spares registers
  release_successor();
  if (!plan.reads_early) await_inputs();
  if (threadIdx.x == 0) run = read_run(plan.runs + blockIdx.z);
  const RunRows<T> rows = own_rows<T>(plan, run);
  PagePreparer<T> preparer(rows, page, *reinterpret_cast<PagePreparer<T>::Memory*>(memory));
  preparer.load_weights();
  __syncthreads();
  if (run.rows == 0) return await_inputs();
  const OutputGate<T> gate(rows, norm);
  WarpState<T> state;
  if (run.folded > 0) state.load(rows.matrix(run.state));
  bool rehearses = plan.rehearses && run.position < run.folded + kPageTokens;
  int taken = -kConvHistory;  // the position up to which the page has its rows
  for (int base = run.folded; base < run.end();) {
    if (!rehearses) await_inputs();
    const Range positions{taken, rehearses ? run.position : run.end()};
    preparer.fetch(base, positions);
    if (!rehearses) gate.fetch_gates(base, gates[threadIdx.x]);
    preparer.prepare(base, positions, plan.decodes);
    run_page(rows, base, page, state, outputs, rehearses);
    __syncthreads();
    gate.store(outputs, gates[threadIdx.x], base, rehearses);
    taken = rehearses ? run.position : 0;
    base += rehearses ? 0 : kPageTokens;
    rehearses = false;
  }
}

// A prepared page, and the gates of the page before it.
template <class T>
struct PreparedStage {
  DeltaPage page;
  Pack<T> gates[kDeltaThreads];
};

// The same for prepared pages. While half of the threads take a page through S, the others fetch
// later ones and finish the outputs of the one before.
template <class T>
__global__ void __launch_bounds__(2 * kDeltaThreads, 1)
    prepared_kernel(const __grid_constant__ DeltaPlan plan) {
  extern __shared__ __align__(16) std::byte memory[];
  __shared__ __align__(16) PageOutputs outputs[2];
  __shared__ __align__(16) typename OutputGate<T>::Norm norm;
  __shared__ StateRun run;
  auto* stages = reinterpret_cast<PreparedStage<T>*>(memory);
  release_successor();
  await_inputs();
  if (threadIdx.x == 0) run = read_run(plan.runs + blockIdx.z);
  __syncthreads();
  const RunRows<T> rows = own_rows<T>(plan, run);
  const int pages = run.pages();
  const auto base_of = [first = run.folded](int page) { return first + page * kPageTokens; };
  const auto meet = [] { asm volatile("barrier.sync 1, %0;" ::"n"(2 * kDeltaThreads) : "memory"); };
  if (threadIdx.x < kDeltaThreads) {
    WarpState<T> state;
    if (run.folded > 0) state.load(rows.matrix(run.state));
    for (int page = 0; page < pages; ++page) {
      meet();
      run_page(rows, base_of(page), stages[page % kStages].page, state, outputs[page % 2]);
    }
    return meet();
  }

  const int thread = threadIdx.x - kDeltaThreads;
  const OutputGate<T> gate(rows, norm);
  const uint4* source = prepared_page(plan.args, run, rows.head, 0) + thread;
  const auto fetch = [&](int page) {
    PreparedStage<T>& stage = stages[page % kStages];
#pragma unroll
    for (int first = 0; first < kPagePacks; first += kDeltaThreads) {
      if (page >= pages || first + thread >= kPagePacks) continue;
      copy_chunk(shared_address(&stage.page) + (first + thread) * kChunkBytes,
                 source + page * kPagePacks + first);
    }
    gate.fetch_gates(base_of(page - 1), stage.gates[thread]);
    commit_copies();
  };
  for (int page = 0; page < kStages - 1; ++page) fetch(page);
  for (int page = 0; page <= pages; ++page) {
    await_copies<kStages - 2>();
    meet();
    fetch(page + kStages - 1);
    gate.store(outputs[(page + 1) % 2], stages[page % kStages].gates[thread], base_of(page - 1));
  }
}

// Grid: (blocks along a ring's row, runs). Once nothing reads the ring any more, a thread puts one
// pack of each row that is still needed into it, and before that into those of the snapshots.
template <class T>
__global__ void keep_kernel(const __grid_constant__ DeltaPlan plan) {
  release_successor();
  await_inputs();
  const StateRun run = read_run(plan.runs + blockIdx.y);
  const RunRows<T> rows{plan, run};
  const int column = (blockIdx.x * blockDim.x + threadIdx.x) * kColumnUnit;
  const int gate_column = column - rows.conv_cols();
  if (column >= plan.ring_cols) return;
  const auto keep = [&](Range positions, StateId target) {
    for (int position = positions.begin; position < positions.end; ++position) {
      const T* source =
          gate_column < 0 ? rows.projected(position) + column : rows.gates(position) + gate_column;
      *reinterpret_cast<Pack<T>*>(rows.kept(target, position) + column) =
          *reinterpret_cast<const Pack<T>*>(source);
    }
  };
#pragma unroll
  for (const StateSave& save : run.saves) {
    if (save.position > 0) keep({save.position - kConvHistory, save.position}, save.snapshot);
  }
  keep({max(run.position, run.fold_to - kConvHistory), run.end()}, run.state);
}

dim3 grid_for(const DeltaPlan& plan, int count) {
  return dim3(plan.group, plan.args.state.heads.key_heads, count);
}

template <class T>
void launch_whole(CudaDevice& device, const DeltaPlan& plan, int runs) {
  launch(device, whole_kernel<T>,
         {.grid = grid_for(plan, runs),
          .block = kDeltaThreads,
          .shared_bytes = sizeof(typename PagePreparer<T>::Memory),
          .uses_pdl = true},
         plan);
}

template <class T>
void launch_prefills(CudaDevice& device, const DeltaNetArgs& args) {
  const StateRuns& runs = args.runs;
  const DeltaPlan plan(args, runs.prefills);
  const int head_pages = args.state.heads.value_heads * runs.prefill_pages;
  const bool prepares = runs.most_pages >= kFewestPreparedPages &&
                        runs.prefill_pages <= UINT16_MAX &&
                        sizeof(DeltaPage) * head_pages <= args.scratch_bytes &&
                        head_pages < 2 * runs.most_pages * device.multiprocessors();
  if (prepares) {
    launch(device, prepare_kernel<T>,
           {.grid = grid_for(plan, runs.prefill_pages), .block = kDeltaThreads, .uses_pdl = true},
           plan);
    launch(device, prepared_kernel<T>,
           {.grid = grid_for(plan, runs.prefill_count),
            .block = 2 * kDeltaThreads,
            .shared_bytes = kStages * sizeof(PreparedStage<T>),
            .uses_pdl = true},
           plan);
  } else {
    launch_whole<T>(device, plan, runs.prefill_count);
  }
  constexpr int kKeepThreads = 64;
  const int blocks = ceil_div(plan.ring_cols, kKeepThreads * kColumnUnit);
  launch(device, keep_kernel<T>,
         {.grid = dim3(blocks, runs.prefill_count), .block = kKeepThreads, .uses_pdl = true}, plan);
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
    DeltaPlan plan(args, runs.decodes);
    plan.decodes = true;
    plan.reads_early = args.is_settled && runs.prefill_count == 0;
    plan.rehearses =
        plan.reads_early && heads.value_heads * runs.decode_count <= device.multiprocessors();
    launch_whole<T>(device, plan, runs.decode_count);
  });
}

}  // namespace outrider
