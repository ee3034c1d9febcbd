#pragma once

// The prefill kernel's producer warpgroup. Each of its warps brings one page of every tile.

#include "engine/ops/cuda/attention/block_order.cuh"
#include "engine/ops/cuda/attention/fp8_page.cuh"
#include "engine/ops/cuda/attention/prefill_tiles.cuh"
#include "engine/ops/cuda/attention/queries.cuh"

namespace outrider {

struct PrefillPlan {
  CUtensorMap keys;
  CUtensorMap values;
  AttentionPlan attention;
  BlockOrder order;
};

// One thread loads page `number` of every tile, in the order of their use: each tile's keys before
// the values of the tile before it. Past the end it repeats the last page.
template <int kHeadDim>
__device__ void load_pages(const PrefillPlan& plan, const QueryBlock& block, int number,
                           TileStage<kHeadDim> ring) {
  const KvLayer& kv = plan.attention.args.kv;
  const Range keys = block.positions(kHeadTileRows);
  const auto row_group_at = [&](int position) {
    const unsigned index = min(position + number * kPageTokens, keys.end - 1);
    const int page = read_early(kv.table.of(block.slot) + index / kPageTokens);
    return (page * kv.heads + block.kv_head) * (kPageTokens / 8);
  };
  prefetch_description(number % 2 == 0 ? plan.keys : plan.values);
  int row_group = row_group_at(keys.begin);
  await_inputs();
  ring.take().load_page(plan.keys, number, row_group);
#pragma unroll 1
  for (int position = keys.begin + kHeadTileRows; position < keys.end; position += kHeadTileRows) {
    const int next = row_group_at(position);
    ring.take().load_page(plan.keys, number, next);
    ring.take().load_page(plan.values, number, row_group);
    row_group = next;
  }
  ring.take().load_page(plan.values, number, row_group);
}

// The same for FP8, by a whole warp. It widens each page a few tiles after it has asked for it.
template <int kHeadDim>
__device__ void load_fp8_pages(const KvLayer& kv, const QueryBlock& block, int number,
                               TileStage<kHeadDim> ring) {
  using Page = Fp8Page<kPageTokens, kHeadDim, kHeadDim>;
  constexpr int kAhead = kHeadTileStages<kHeadDim> / 2;
  const Range keys = block.positions(kHeadTileRows);
  const int tiles = 2 * ceil_div(keys.size(), kHeadTileRows);
  const auto has_keys = [&](int tile) { return tile == 0 || (tile % 2 == 1 && tile + 1 < tiles); };
  const auto position_of = [&](int tile) {
    const int step = has_keys(tile) ? (tile + 1) / 2 : (tile - 1) / 2;
    return keys.begin + step * kHeadTileRows + number * kPageTokens;
  };
  const auto page_of = [&](int tile) {
    const unsigned position = min(position_of(tile), keys.end - 1);
    return read_early(kv.table.of(block.slot) + position / kPageTokens);
  };
  const auto places_in = [&](const TileStage<kHeadDim>& stage) {
    return [page = stage.tile().at(number * kPageTokens, 0)](int key, int chunk) {
      return page + HeadTile<kHeadDim>::offset(key, chunk);
    };
  };
  TileStage<kHeadDim> arrived = ring;
  int page = page_of(0);
  await_inputs();
#pragma unroll 1
  for (int tile = 0; tile < tiles + kAhead; ++tile) {
    if (tile >= kAhead) {
      const TileStage<kHeadDim> stage = arrived.take();
      await_copies<kAhead - 1>();
      Page::template widen<2>(places_in(stage));
      stage.publish_page();
    }
    if (tile < tiles) {
      const TileStage<kHeadDim> stage = ring.take();
      stage.await_drained();
      Page::copy(static_cast<const uint8_t*>(has_keys(tile) ? kv.keys : kv.values) +
                     kv.offset_in(page, 0, block.kv_head),
                 keys.end - position_of(tile), CachePolicy::read_again(), places_in(stage));
      page = page_of(tile + 1);
    }
    commit_copies();
  }
}

}  // namespace outrider
