#pragma once

// For kernels whose grid counts blocks of kRows input rows in x, with or without experts.

#include "core/cuda/launch.cuh"
#include "engine/ops/ops.h"

namespace outrider {

// No expert has more rows than the batch.
template <int kRows>
OUTRIDER_PORTABLE int blocks_in_tile(const Routing& routing) {
  return ceil_div(routing.rows < routing.tile_rows() ? routing.rows : routing.tile_rows(), kRows);
}

template <int kRows>
int count_row_blocks(const LinearArgs& args) {
  const Routing& routing = args.routing;
  return routing.present() ? routing.max_tiles() * blocks_in_tile<kRows>(routing)
                           : ceil_div(args.in.rows, kRows);
}

// The rows of this thread block, which may be none.
template <int kRows>
__device__ RowTile row_block(const LinearArgs& args) {
  const Routing& routing = args.routing;
  RowTile tile{0, 0, args.in.rows};
  int part = blockIdx.x;
  if (routing.present()) {
    const int parts = blocks_in_tile<kRows>(routing);
    const int count = read_early(routing.tile_count);
    const int4 words = read_early(reinterpret_cast<const int4*>(routing.tiles) + part / parts);
    tile = {words.x, words.y, part / parts < count ? words.z : 0};
    part %= parts;
  }
  return {tile.expert, tile.first_row + part * kRows, min(kRows, tile.rows - part * kRows)};
}

}  // namespace outrider
