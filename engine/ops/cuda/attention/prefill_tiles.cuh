#pragma once

// The prefill kernel's tiles in shared memory, the ring through which the copy engine brings them,
// and the wgmma instruction that only this kernel uses.

#include "engine/ops/cuda/box_copy.cuh"
#include "engine/ops/cuda/warpgroup.cuh"
#include "engine/ops/kv_layout.h"

namespace outrider {

inline constexpr int kHeadTileRows = 64;
inline constexpr int kHeadTilePages = kHeadTileRows / kPageTokens;

// 64 queries, keys or values of one head, laid out as by make_row_group_tensor_map(). So a page is
// one box, and wgmma still finds the groups of 8 rows evenly spaced.
template <int kHeadDim>
struct HeadTile {
  static constexpr int kPanelBytes = 8 * 2 * kBoxColumns;
  static constexpr int kGroupBytes = 8 * 2 * kHeadDim;
  static constexpr int kBytes = kHeadTileRows * 2 * kHeadDim;

  uint32_t address;
  uint32_t description;  // the low half of an operand's

  __device__ static HeadTile at_address(uint32_t address) {
    return {address, (address & 0x3FFFF) / kChunkBytes | kPanelBytes / kChunkBytes << 16};
  }
  __device__ HeadTile plus(int tiles) const {
    return {address + tiles * kBytes, description + tiles * (kBytes / kChunkBytes)};
  }

  __device__ static uint32_t offset(unsigned row, unsigned chunk) {
    return row / 8 * kGroupBytes + chunk / 8 * kPanelBytes + swizzled<8>(row % 8, chunk % 8);
  }
  __device__ uint32_t at(int row, int chunk) const { return address + offset(row, chunk); }

  // As describe_operand(), from a row that is a multiple of 8.
  __device__ uint64_t operand(int row, int chunk) const {
    constexpr uint64_t kHigh = 1U << 30 | kGroupBytes / kChunkBytes;
    return kHigh << 32 | (description + offset(row, chunk) / kChunkBytes);
  }
};

template <int kHeadDim>
inline constexpr int kHeadTileStages = kHeadDim > 128 ? 5 : 8;

template <int kHeadDim>
struct TileBarriers {
  PhaseBarrier filled[kHeadTileStages<kHeadDim>];   // by a thread for each page
  PhaseBarrier drained[kHeadTileStages<kHeadDim>];  // by each warp that multiplies
};

// A place in the ring. Each thread steps through the same order of tiles.
template <int kHeadDim>
struct TileStage {
  HeadTile<kHeadDim> first;
  TileBarriers<kHeadDim>* barriers;
  int index = 0;
  int lap = 0;
  unsigned turn = 0;

  __device__ HeadTile<kHeadDim> tile() const { return first.plus(index); }

  // Returns this place, and moves to the next.
  __device__ TileStage take() {
    const TileStage taken = *this;
    constexpr int kStages = kHeadTileStages<kHeadDim>;
    if constexpr ((kStages & (kStages - 1)) == 0) {
      ++turn;
      index = turn % kStages;
      lap = turn / kStages;
    } else if (++index == kStages) {
      index = 0;
      ++lap;
    }
    return taken;
  }

  // Fills page `number` of the tile from the pool's rows, which start at `row_group` * 8.
  __device__ void load_page(const CUtensorMap& pool, int number, int row_group) const {
    await_drained();
    PhaseBarrier& filled = barriers->filled[index];
    arrive_expecting(filled, HeadTile<kHeadDim>::kBytes / kHeadTilePages);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {0, 0, 0, %2}], [%3];" ::"r"(tile().at(number * kPageTokens, 0)),
        "l"(&pool), "r"(row_group), "r"(shared_address(&filled))
        : "memory");
  }

  __device__ void await_drained() const {
    if (lap > 0) barriers->drained[index].await_phase(lap - 1);
  }
  // For a warp that has written a page itself.
  __device__ void publish_page() const {
    publish_to_warpgroups();
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) barriers->filled[index].arrive();
  }

  __device__ void await() const { barriers->filled[index].await_phase(lap); }
  __device__ void release() const {
    if (threadIdx.x % kWarpSize == 0) barriers->drained[index].arrive();
  }
};

#define OUTRIDER_FOUR(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define OUTRIDER_SIXTEEN(i) \
  OUTRIDER_FOUR(i), OUTRIDER_FOUR(i + 1), OUTRIDER_FOUR(i + 2), OUTRIDER_FOUR(i + 3)
#define OUTRIDER_WGMMA(types)                                                                   \
  asm volatile(                                                                                 \
      "{ .reg .pred adds; setp.ne.b32 adds, %69, 0;"                                            \
      "wgmma.mma_async.sync.aligned.m64n128k16.f32." types                                      \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "   \
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "   \
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "                                \
      "{%64, %65, %66, %67}, %68, adds, 1, 1, 1; }"                                             \
      : OUTRIDER_SIXTEEN(0), OUTRIDER_SIXTEEN(4), OUTRIDER_SIXTEEN(8), OUTRIDER_SIXTEEN(12)     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}))

// Starts c [64, 128] = a [64, 16] * b [16, 128], plus c if it `adds`. b's rows are its tile's.
template <class T>
__device__ void start_values_product(float (*c)[4], const uint32_t (&a)[4], uint64_t b, bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    OUTRIDER_WGMMA("f16.f16");
  } else {
    OUTRIDER_WGMMA("bf16.bf16");
  }
}

#undef OUTRIDER_WGMMA
#undef OUTRIDER_SIXTEEN
#undef OUTRIDER_FOUR

}  // namespace outrider
