// The four-bit GEMM for a few rows, on any GPU. Widening takes over half as long as reading, so
// every multiprocessor gets an even share: one thread block, with some strips of 16 outputs. A warp
// takes one chain of one strip, and fetches those weights itself, through a ring that it fills
// while the kernels before this one still run. No warp only copies: alone, it could not keep up.

#include "engine/ops/cuda/box_copy.cuh"
#include "engine/ops/cuda/four_bit/kernels.h"
#include "engine/ops/cuda/four_bit/outputs.cuh"
#include "engine/ops/cuda/four_bit/stream_plan.cuh"
#include "engine/ops/cuda/warpgroup.cuh"

namespace outrider {
namespace {

__device__ int lane() { return threadIdx.x % kWarpSize; }

// A block's warps are numbered by chain, then gates before ups, and then by strip.
struct WarpTask {
  __device__ WarpTask(const StreamPlan& plan, int index)
      : warp(index),
        strips(plan.own_strips().size()),
        chain_warps(strips * plan.halves),
        own_chain(warp / chain_warps),
        chain(own_chain + (plan.cluster > 1 ? blockIdx.x * plan.block_chains : 0)),
        mate(warp - own_chain * chain_warps),
        is_up(mate >= strips),
        strip(plan.own_strips().begin + mate - (is_up ? strips : 0)) {}

  int warp;
  int strips;  // of the block
  int chain_warps;
  int own_chain;  // its number among the block's
  int chain;
  int mate;  // its number among the chain's warps
  bool is_up;
  int strip;
};

// A warp's weights, a turn at a time. Each stage of its ring has a barrier and a sink after its
// tiles.
class WeightStream {
 public:
  __device__ WeightStream(const StreamPlan& plan, uint32_t memory, int expert, const WarpTask& task)
      : plan_(plan),
        ring_(uniform(memory + plan.ring_offset(task.warp))),
        stage_(ring_),
        end_(ring_ + plan.ring_bytes) {
    const FourBitChains& chains = plan.chains;
    const int first_tile = task.chain * chains.tiles;
    const int64_t strip = (expert * plan.halves + task.is_up) * plan.strips + task.strip;
    source_ = static_cast<const std::byte*>(plan.gemm.weight.data) +
              (strip * chains.row_tiles + first_tile) * plan.tile_bytes;
    tiles_ = min(chains.tiles, chains.row_tiles - first_tile);
    bytes_left_ = tiles_ * plan.tile_bytes;
    if (lane() < plan.stages)
      barrier_of(ring_ + lane() * plan.stage_bytes).initialise(kHasWarpgroups ? 1 : kWarpSize);
    publish_to_warpgroups();
    __syncwarp();
#pragma unroll 1
    for (uint32_t stage = ring_; stage < end_ && bytes_left_ > 0; stage += plan.stage_bytes)
      fetch(stage);
  }

  // The last chain may be shorter than the others, and end in half a turn.
  __device__ int tiles() const { return tiles_; }
  __device__ uint32_t tile(int index) const { return stage_ + index * plan_.tile_bytes; }
  __device__ void await_turn() const { barrier_of(stage_).await_phase(lap_); }

  // Takes the digest of the turn's tiles, which must have been asked for.
  __device__ void advance(uint32_t digest) {
    await_shared_loads(digest, stage_ + plan_.turn_bytes + sizeof(PhaseBarrier));
    __syncwarp();
    if (bytes_left_ > 0) fetch(stage_);
    stage_ += plan_.stage_bytes;
    if (stage_ < end_) return;
    stage_ = ring_;
    ++lap_;
  }

 private:
  __device__ PhaseBarrier& barrier_of(uint32_t stage) const {
    return *static_cast<PhaseBarrier*>(__cvta_shared_to_generic(stage + plan_.turn_bytes));
  }

  __device__ void fetch(uint32_t stage) {
    const int bytes = min(bytes_left_, plan_.turn_bytes);
    if constexpr (kHasWarpgroups) {
      if (is_elected()) {
        arrive_expecting(barrier_of(stage), bytes);
        load_bytes(stage, source_, bytes, barrier_of(stage), CachePolicy::read_once());
      }
    } else {
      for (int byte = lane() * kChunkBytes; byte < bytes; byte += kWarpSize * kChunkBytes) {
        copy_chunk(stage + byte, source_ + byte);
      }
      barrier_of(stage).arrive_after_copies();
    }
    source_ += plan_.turn_bytes;
    bytes_left_ -= plan_.turn_bytes;
  }

  const StreamPlan& plan_;
  uint32_t ring_;
  uint32_t stage_;
  uint32_t end_;
  const std::byte* source_;
  int tiles_;
  int bytes_left_;
  int lap_ = 0;
};

__device__ void meet(int barrier, int warps) {
  asm volatile("barrier.sync %0, %1;" ::"r"(barrier), "r"(warps * kWarpSize) : "memory");
}

// The inputs of one chain, which that chain's warps copy together. They share out a phase's turns
// if there are enough, and otherwise its rows. Past a row's end come zeros.
class InputStream {
 public:
  __device__ InputStream(const StreamPlan& plan, uint32_t memory, RowTile rows,
                         const WarpTask& task)
      : plan_(plan), task_(task), memory_(uniform(memory + task.own_chain * plan.chain_pitch)) {
    const bool by_turns = plan.phase_turns >= task.chain_warps || rows.rows == 1;
    const int first_row = by_turns ? 0 : task.mate;
    row_step_ = by_turns ? 1 : task.chain_warps;
    rows_ = rows.rows - first_row;
    first_turn_ = by_turns ? task.mate : 0;
    turn_step_ = by_turns ? task.chain_warps : 1;
    own_offset_ = first_row * plan.row_pitch + lane() * kChunkBytes;
    source_ = static_cast<const uint16_t*>(plan.gemm.in.data) +
              int64_t{rows.first_row + first_row} * plan.gemm.in.cols;
    column_ = task.chain * plan.chains.tiles * FourBitTile::kCols + lane() * kColumnUnit;
  }

  // The wait is inside the loop, or the compiler would put off all that comes before it.
  __device__ void start() {
#pragma unroll 1
    for (int phase = 0; phase < kInputBuffers - 1; ++phase) {
      await_inputs();
      fetch();
    }
  }

  // Returns where the next phase's first row is.
  __device__ uint32_t await_phase() {
    await_copies<kInputBuffers - 2>();
    meet(2 + task_.own_chain, task_.chain_warps);
    fetch();
    return memory_ + buffer_;
  }

 private:
  __device__ void fetch() {
    const int cols = plan_.gemm.in.cols;
#pragma unroll 1
    for (int turn = first_turn_; turn < min(plan_.phase_turns, plan_.turns - fetched_);
         turn += turn_step_) {
      const int column = column_ + (fetched_ + turn) * kTurnInputs;
      const uint16_t* source = source_ + min(column, cols - kColumnUnit);
      uint32_t place = memory_ + buffer_ + own_offset_ + turn * kTurnInputBytes;
#pragma unroll 1
      for (int row = 0; row < rows_; row += row_step_) {
        copy_chunk(place, source, column < cols);
        place += row_step_ * plan_.row_pitch;
        source += row_step_ * cols;
      }
    }
    commit_copies();
    fetched_ += plan_.phase_turns;
    buffer_ =
        buffer_ == (kInputBuffers - 1) * plan_.buffer_bytes ? 0 : buffer_ + plan_.buffer_bytes;
  }

  const StreamPlan& plan_;
  const WarpTask& task_;
  uint32_t memory_;
  const uint16_t* source_;
  int column_;
  int own_offset_;
  int rows_;  // from this warp's first on
  int row_step_;
  int first_turn_;
  int turn_step_;
  int fetched_ = 0;  // turns
  int buffer_ = 0;   // the offset of the next to fill
};

// `inputs` has this lane's address for load_matrices() in each group of 8 rows, and moves on.
template <class Codec, int kOctets>
__device__ void multiply_tile(float (&sums)[kOctets][4], const Codec& codec,
                              uint32_t (&inputs)[kOctets]) {
#pragma unroll
  for (int step = 0; step < kTileSteps; step += 2) {
    uint32_t rows[kOctets][4];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      load_matrices(rows[octet], inputs[octet]);
      inputs[octet] += 4 * kChunkBytes;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint32_t weights[4];
      codec.widen(step + i, weights);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        multiply_add<typename Codec::T>(sums[octet], weights, rows[octet][2 * i],
                                        rows[octet][2 * i + 1]);
      }
    }
  }
}

// Each tile is loaded while the one before it is multiplied.
template <class Codec, int kOctets>
__device__ void multiply_chain(float (&sums)[kOctets][4], const StreamPlan& plan,
                               WeightStream& weights, InputStream& inputs, int rows) {
  Codec even;
  Codec odd;
  weights.await_turn();
  even.load(weights.tile(0), plan.gemm.weight, plan.layout);
  int tiles_left = weights.tiles();
#pragma unroll 1
  while (tiles_left > 0) {
    const uint32_t buffer = inputs.await_phase() + lane() / 8 * kChunkBytes;
    uint32_t places[kOctets];
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      places[octet] = buffer + min(8 * octet + lane() % 8, rows - 1) * plan.row_pitch;
    }
    const int later_tiles = max(0, tiles_left - kTurnTiles * plan.phase_turns);
#pragma unroll 1
    do {
      // In half a turn the second tile has zeros for inputs, and any sound weights will do.
      odd.load(weights.tile(tiles_left > 1 ? 1 : 0), plan.gemm.weight, plan.layout);
      multiply_tile(sums, even, places);
      weights.advance(even.digest() ^ odd.digest());
      tiles_left -= kTurnTiles;
      if (tiles_left > 0) weights.await_turn();
      even.load(weights.tile(0), plan.gemm.weight, plan.layout);
      multiply_tile(sums, odd, places);
    } while (tiles_left > later_tiles);
  }
}

// Where the sums of a strip's chains meet in a cluster. Its blocks take the strips in turn.
class Inbox {
 public:
  __device__ Inbox(const StreamPlan& plan, std::byte* memory, const WarpTask& task)
      : plan_(plan),
        task_(task),
        block_(task.mate % plan.cluster),
        bytes_(memory + plan.inboxes_offset + task.mate / plan.cluster * plan.inbox_bytes) {}

  __device__ void open() const {
    if (is_own() && is_elected()) {
      barrier().initialise(1);
      arrive_expecting(barrier(), plan_.inbox_bytes - kChunkBytes);
      publish_to_warpgroups();
    }
    __syncwarp();
    synchronise_cluster();
  }

  // Returns whether this warp now has the strip's sums.
  template <int kOctets>
  __device__ bool add_chains(float (&sums)[kOctets][4]) const {
    const auto place_of = [&](int chain, int octet) {
      return reinterpret_cast<float4*>(bytes_) + (chain * kOctets + octet) * kWarpSize + lane();
    };
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      send_to_block(block_, place_of(task_.chain, octet), sums[octet], barrier());
    if (!is_own()) return false;
    barrier().await_phase(0);
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      memcpy(sums[octet], place_of(0, octet), sizeof(float4));
#pragma unroll 1
      for (int chain = 1; chain < plan_.chains.count; ++chain)
        add_four(sums[octet], *place_of(chain, octet));
    }
    return true;
  }

 private:
  __device__ bool is_own() const { return task_.own_chain == 0 && block_ == blockIdx.x; }
  __device__ PhaseBarrier& barrier() const {
    return *reinterpret_cast<PhaseBarrier*>(bytes_ + plan_.inbox_bytes - kChunkBytes);
  }

  const StreamPlan& plan_;
  const WarpTask& task_;
  int block_;
  std::byte* bytes_;
};

// The same within a block, where a strip's first warp adds up its gates' chains and its ups'. Each
// warp's sums pass through its ring.
template <int kOctets>
__device__ bool add_chains(float (&sums)[2][kOctets][4], const StreamPlan& plan, std::byte* memory,
                           const WarpTask& task) {
  const auto place_of = [&](int of_warp, int octet) -> float4& {
    return reinterpret_cast<float4*>(memory +
                                     plan.ring_offset(of_warp))[octet * kWarpSize + lane()];
  };
#pragma unroll
  for (int octet = 0; octet < kOctets; ++octet)
    place_of(task.warp, octet) = same_bits<float4>(sums[0][octet]);
  meet(1, task.chain_warps * plan.chains.count);
  if (task.warp >= task.strips) return false;
#pragma unroll 1
  for (int chain = 0; chain < plan.chains.count; ++chain) {
    const int warp = task.warp + chain * task.chain_warps;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      if (chain > 0) add_four(sums[0][octet], place_of(warp, octet));
      if (plan.gemm.gated) add_four(sums[1][octet], place_of(warp + task.strips, octet));
    }
  }
  return true;
}

template <class Codec, int kOctets>
__device__ void multiply_strips(const StreamPlan& plan, std::byte* memory, RowTile rows,
                                const WarpTask& task) {
  WeightStream weights(plan, shared_address(memory), rows.expert, task);
  InputStream inputs(plan, shared_address(memory), rows, task);
  const LaneOutputs<Codec, 2> outputs(plan.gemm,
                                      {rows, task.strip * FourBitTile::kRows, plan.gemm.out.cols});
  const Inbox inbox(plan, memory, task);
  if (kHasWarpgroups && plan.cluster > 1) inbox.open();
  inputs.start();
  release_successor();
  float sums[2][kOctets][4] = {};
  multiply_chain<Codec>(sums[0], plan, weights, inputs, rows.rows);
  const bool has_sums = kHasWarpgroups && plan.cluster > 1 ? inbox.add_chains(sums[0])
                                                           : add_chains(sums, plan, memory, task);
  if (has_sums) outputs.store(sums);
}

// Grid: (blocks of rows or of a cluster, shares of the strips).
template <class Codec, int kOctets>
__global__ void __launch_bounds__(kMaxStripWarps* kWarpSize, kOctets == 1 ? 2 : 1)
    streamed_four_bit_kernel(const __grid_constant__ StreamPlan plan) {
  extern __shared__ __align__(128) std::byte memory[];
  if (plan.gemm.may_release_at_once()) release_successor();
  const int warp = uniform(threadIdx.x / kWarpSize);
  const WarpTask task(plan, warp);
  if (plan.gemm.awaits_routing()) await_inputs();
  const RowTile rows =
      plan.cluster > 1 ? RowTile{0, 0, plan.gemm.in.rows} : row_block<8 * kOctets>(plan.gemm);
  // The vote tells the compiler that no lane diverges.
  if (__all_sync(kAllLanes, rows.rows > 0 && task.own_chain < plan.block_chains)) {
    multiply_strips<Codec, kOctets>(plan, memory, rows, task);
  } else if (blockIdx.x == 0 && blockIdx.y == 0) {
    await_inputs();
  }
}

template <int kOctets>
void launch_strips(CudaDevice& device, const Gemm& gemm, int cluster) {
  const StreamPlan plan = plan_stream<8 * kOctets>(gemm, device.multiprocessors(), cluster);
  const LaunchShape shape{.grid = dim3(plan.row_blocks * plan.cluster, plan.shares),
                          .block = plan.warps * kWarpSize,
                          .shared_bytes = static_cast<size_t>(plan.shared_bytes),
                          .uses_pdl = true,
                          .cluster_blocks = static_cast<unsigned>(plan.cluster)};
  with_element_type(gemm.in.dtype, [&]<class T>(T) {
    with_codec<T>(gemm.weight, [&]<class Codec>(CodecKind<Codec>) {
      const auto kernel = streamed_four_bit_kernel<Codec, kOctets>;
      // Or a multiprocessor would set aside only what this block needs, and shut the next GEMM out.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                 cudaSharedmemCarveoutMaxShared));
      launch(device, kernel, shape, plan);
    });
  });
}

}  // namespace

void launch_streamed_four_bit(CudaDevice& device, const Gemm& gemm, int cluster) {
  (usual_tile_rows(gemm) <= 8 ? launch_strips<1> : launch_strips<2>)(device, gemm, cluster);
}

}  // namespace outrider
