#pragma once

// Hopper's copy engine, which moves a box of a matrix for one instruction of one thread, and the
// clusters of blocks that can share such a copy.

#include "engine/ops/cuda/async_copy.cuh"
#include "engine/ops/cuda/tensor_map.h"

namespace outrider {

struct Box {
  const CUtensorMap& matrix;
  int row;
  int column;
};

// Arrives, and holds the phase open until loads have brought this many bytes.
__device__ inline void arrive_expecting(PhaseBarrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(bytes)
               : "memory");
}

// Arrives at the same barrier of one of the cluster's blocks.
__device__ inline void arrive_in_block(PhaseBarrier& barrier, int block) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(&barrier)),
      "r"(block)
      : "memory");
}

// Comes between a warp's loads from a stage and the arrival that lets the copy engine refill it.
// While other blocks keep the load unit busy, the arrival would overtake those loads, which then
// read the next contents. So the warp first stores a `digest` that depends on all of them, to a
// `sink` that nobody reads. fence.proxy.async would also wait for loads from global memory.
__device__ inline void await_shared_loads(uint32_t digest, uint32_t sink) {
  asm volatile("st.volatile.shared.u32 [%0], %1;" ::"r"(sink), "r"(digest) : "memory");
}

// Writes four values to the same place in one of the cluster's blocks, and counts their bytes at
// its barrier.
__device__ inline void send_to_block(int block, const float4* place, const float (&four)[4],
                                     PhaseBarrier& barrier) {
  asm volatile(
      "{ .reg .b32 there, counter; mapa.shared::cluster.u32 there, %0, %2;"
      "mapa.shared::cluster.u32 counter, %1, %2;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [there], {%3, %4, %5, %6}, [counter]; }" ::"r"(shared_address(place)),
      "r"(shared_address(&barrier)), "r"(block), "f"(four[0]), "f"(four[1]), "f"(four[2]),
      "f"(four[3])
      : "memory");
}

// True in one lane of the warp. The compiler then knows that its copies' operands are uniform.
__device__ inline bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred is; elect.sync _|is, 0xFFFFFFFF; selp.b32 %0, 1, 0, is; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline void synchronise_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline void load_box(uint32_t tile, const Box& box, PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile),
      "l"(&box.matrix), "r"(box.column), "r"(box.row), "r"(shared_address(&barrier))
      : "memory");
}

// With a say in what L2 keeps.
__device__ inline void load_box(uint32_t tile, const Box& box, PhaseBarrier& barrier,
                                CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(tile),
      "l"(&box.matrix), "r"(box.column), "r"(box.row), "r"(shared_address(&barrier)),
      "l"(policy.bits)
      : "memory");
}

// Fills the same tile, and counts at the same barrier, in both blocks of a cluster of two.
__device__ inline void load_box_for_pair(uint32_t tile, const Box& box, PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(tile),
      "l"(&box.matrix), "r"(box.column), "r"(box.row), "r"(shared_address(&barrier)),
      "h"(uint16_t{0b11})
      : "memory");
}

// A box of a matrix that make_run_tensor_map() describes. For make_four_bit_tensor_map(), `row`
// counts the tiles along a row, and `run` the rows of tiles.
struct RunBox {
  const CUtensorMap& matrix;
  int row;
  int byte;  // within the run
  int run;
};

// For all `blocks` blocks of a cluster, and with a say in what L2 keeps.
__device__ inline void load_box(uint32_t tile, const RunBox& box, PhaseBarrier& barrier, int blocks,
                                CachePolicy policy) {
  if (blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(tile),
        "l"(&box.matrix), "r"(box.byte), "r"(box.row), "r"(box.run), "r"(shared_address(&barrier)),
        "l"(policy.bits)
        : "memory");
    return;
  }
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(tile),
      "l"(&box.matrix), "r"(box.byte), "r"(box.row), "r"(box.run), "r"(shared_address(&barrier)),
      "h"(static_cast<uint16_t>((1 << blocks) - 1)), "l"(policy.bits)
      : "memory");
}

// A plain run of whole chunks.
__device__ inline void load_bytes(uint32_t destination, const void* source, int bytes,
                                  PhaseBarrier& barrier, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(destination),
      "l"(source), "r"(bytes), "r"(shared_address(&barrier)), "l"(policy.bits)
      : "memory");
}

__device__ inline void prefetch_description(const CUtensorMap& matrix) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&matrix) : "memory");
}

__device__ inline void store_box(const Box& box, uint32_t tile) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
      "cp.async.bulk.commit_group;" ::"l"(&box.matrix),
      "r"(box.column), "r"(box.row), "r"(tile)
      : "memory");
}

// Waits until at most kPending of this thread's stores still read their tiles.
template <int kPending>
__device__ void await_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace outrider
