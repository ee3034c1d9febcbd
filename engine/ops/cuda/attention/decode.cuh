#pragma once

// The attention kernels for decoding and verification, which can split a row's keys over thread
// blocks, as FlashDecoding does. The first also prefills where prefill.cu's kernel cannot.

#include "core/cuda/launch.cuh"
#include "engine/ops/cuda/attention/fp8_warp.cuh"
#include "engine/ops/cuda/attention/matmuls.cuh"
#include "engine/ops/cuda/attention/queries.cuh"

namespace outrider {

// As many as a multiprocessor has registers for, in one block or in two.
inline constexpr int kResidentWarpgroups = 2;

// A block has one or two Q tiles, each of 64 queries with a warpgroup for each part of the head.
// The warps of a second Q tile lag, and so hold on to one more KV tile.
__host__ __device__ constexpr int ring_stages(int head_dim, int q_tiles,
                                              bool has_warpgroups = kHasWarpgroups) {
  return tiles_ahead(head_dim, has_warpgroups) + q_tiles;
}

// This block's share of the positions: whole segments, as many keys as the others.
__device__ inline Range split_positions(Range all, int unit) {
  const int first = all.begin & -unit;
  const int share = (ceil_div<int>(all.end - first, gridDim.y) + unit - 1) & -unit;
  const int begin = first + blockIdx.y * share;
  return {max(all.begin, begin), min(all.end, begin + share)};
}

template <int kHeadDim, bool kFp8>
__device__ void only_copy(KvRing<kHeadDim, kFp8>& ring) {
  for (int position = ring.positions().begin; position < ring.positions().end;
       position += tile_keys(kHeadDim)) {
    ring.await_tile();
    ring.copy_tile();
  }
}

// Gives `finish` the segments as they close, but returns the last. A second Q tile awaits each KV
// tile half a turn early, so that one works on the softmax while the other has the tensor cores.
// Both finish a segment between the same two barriers, so neither waits for the other to.
template <class T, int kHeadDim, class Ring, class Finish>
__device__ SoftmaxStatistics attend(ValueSums<kHeadDim>& sums, Ring& ring, const QueryBlock& block,
                                    const LaneQueries<kHeadDim>& queries,
                                    typename LaneQueries<kHeadDim>::Fragments& fragments,
                                    float scale, bool lags, float4* exchange,
                                    const Finish& finish) {
  constexpr int kTileKeys = tile_keys(kHeadDim);
  ring.await_tile();
  if (lags) ring.copy_tile();
  const Range keys = ring.positions();
  SoftmaxStatistics running;
  auto tile = ring.first();
  for (int position = keys.begin; position < keys.end; position += kTileKeys) {
    const bool continues = !block.every_segment_starts(position) && position > keys.begin;
    const int next = position + kTileKeys;
    const bool is_last = next >= keys.end;
    Scores<kHeadDim> scores;
    multiply_keys<T>(scores, fragments, tile, [&] {
      if (!lags) ring.copy_tile();
    });
    if constexpr (head_parts(kHeadDim) > 1) add_other_part(scores, exchange);
    if (block.needs_mask(position, kTileKeys)) queries.mask(scores, position);
    const Decay decay = running.weigh<kTileKeys / 8>(scores, scale);
    if (continues) decay.apply(sums);
    if (lags && !is_last) ring.await_tile();
    multiply_values<T>(sums, continues, scores, tile, [&] {
      if (lags) ring.copy_tile();
    });
    if (!lags && !is_last) ring.await_tile();
    tile = ring.after(tile);
    if (!is_last && block.any_segment_starts(next))
      finish(queries.close(running, next, false), next);
  }
  return queries.close(running, keys.end, true);
}

// For FP8 KV. The dtype is tested as the kernel runs: if it always converted, CUDA 13.0's assembler
// would give the registers of a 64-wide head's queries to the softmax weights too.
template <int kSteps>
__device__ void convert_to_float16(uint32_t (&fragments)[kSteps][4], DType dtype) {
  if (dtype == DType::kFloat16) return;
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) {
    fragments[i / 4][i % 4] = converted_pair<__half, __nv_bfloat16>(fragments[i / 4][i % 4]);
  }
}

// Grid: (QueryBlocks x KV heads, splits).
template <class T, int kHeadDim, bool kFp8, bool kSplit>
__global__ void __launch_bounds__(kResidentWarpgroups* kWarpgroupThreads)
    attention_kernel(const __grid_constant__ AttentionPlan plan) {
  using Operand = AttentionOperand<T, kFp8>;
  constexpr bool kHasParts = head_parts(kHeadDim) > 1;
  release_successor();
  const int q_tiles = kHasParts ? 1 : blockDim.x / kWarpgroupThreads;
  QueryBlock block(plan, q_tiles * kWarpgroupQueries);
  const int warp = uniform(threadIdx.x / kWarpSize);
  const int q_tile = kHasParts ? 0 : warp / kWarpgroupWarps;
  const int tile_query = block.first_query + q_tile * kWarpgroupQueries;
  // In decoding one warp has all the queries. Varying which spreads the work over the schedulers.
  const int warp_query =
      tile_query + (warp + block.number + block.kv_head) % kWarpgroupWarps * kWarpQueries;
  LaneQueries<kHeadDim> queries(plan, block.kv_head, warp_query);

  if (!block.locate(plan)) return leave_idle();
  queries.locate(block.span);
  const Range seen = block.positions(tile_keys(kHeadDim));
  const Range keys = kSplit ? split_positions(seen, block.longest_segment) : seen;
  if (keys.begin >= keys.end) return leave_idle();

  extern __shared__ __align__(1024) std::byte memory[];
  const int stages = ring_stages(kHeadDim, q_tiles);
  const CachePolicy policy = q_tiles == 1 && plan.blocks_per_span == 1 ? CachePolicy::read_once()
                                                                       : CachePolicy::read_again();
  KvRing<kHeadDim, kFp8> ring(shared_address(memory), kHasParts ? warp / kWarpgroupWarps : 0,
                              stages, plan.args.kv, {block.slot, block.kv_head, keys, policy});
  if (kSplit) ring.prefetch();
  using Total = SoftmaxTotal<kHeadDim, kSplit || kHeadDim <= 128 ? kPartColumns<kHeadDim> / 8 : 0>;
  typename Total::Storage storage;
  Total total(queries.before_keys(), storage);
  await_inputs();
  typename LaneQueries<kHeadDim>::Fragments fragments;
  queries.load(fragments);
  ring.start();
  if (kFp8) convert_to_float16(fragments, plan.args.queries.dtype);
  const int span_queries = block.span.rows * plan.group;
  if ((kAttendsByWarpgroup<kHeadDim> ? tile_query : warp_query) >= span_queries) {
    return only_copy(ring);
  }
  ValueSums<kHeadDim> sums = {};
  const SoftmaxStatistics last =
      attend<Operand>(sums, ring, block, queries, fragments, plan.scale, q_tile > 0,
                      reinterpret_cast<float4*>(memory + stages * kv_tile_bytes(kHeadDim)),
                      [&](const SoftmaxStatistics& closed, int end) {
                        if (kSplit) {
                          queries.store_partials(closed, sums, end, false);
                        } else if (kHeadDim <= 128 || warp_query < span_queries) {
                          total.fold(closed, sums);
                        }
                      });
  if constexpr (kSplit) {
    queries.store_partials(last, sums, keys.end, true);
  } else if (warp_query < span_queries) {
    total.finish(last, sums);
    queries.template make_outputs<T>(fragments, sums);
    queries.store(fragments);
  }
}

constexpr bool has_fp8_warp_kernel(int head_dim) { return head_dim >= 64 && head_dim <= 256; }

// The same grid, with blocks of one warp. It always leaves the segments to the fold kernel.
template <int kHeadDim>
__global__ void __launch_bounds__(kWarpSize, 1)
    fp8_warp_kernel(const __grid_constant__ AttentionPlan plan) {
  release_successor();
  QueryBlock block(plan, kWarpQueries);
  LaneQueries<kHeadDim> queries(plan, block.kv_head, block.first_query);
  if (!block.locate(plan)) return leave_idle();
  queries.locate(block.span);
  const Range keys = split_positions(block.positions(tile_keys(kHeadDim)), block.longest_segment);
  if (keys.begin >= keys.end) return leave_idle();

  extern __shared__ __align__(1024) std::byte memory[];
  const CachePolicy policy =
      plan.blocks_per_span == 1 ? CachePolicy::read_once() : CachePolicy::read_again();
  Fp8WarpRing<kHeadDim> ring(shared_address(memory), plan.args.kv,
                             {block.slot, block.kv_head, keys, policy});
  await_inputs();
  typename LaneQueries<kHeadDim>::Fragments fragments;
  queries.load_fours(fragments);
  ring.copy_tile();
  convert_to_float16(fragments, plan.args.queries.dtype);
  ValueSums<kHeadDim> sums = {};
  const SoftmaxStatistics last =
      attend<__half>(sums, ring, block, queries, fragments, plan.scale, false, nullptr,
                     [&](const SoftmaxStatistics& closed, int end) {
                       queries.template store_partials<true>(closed, sums, end, false);
                     });
  queries.template store_partials<true>(last, sums, keys.end, true);
}

// Partials are float32, so a kernel that splits needs only the operands' type.
template <class T, int kHeadDim, bool kFp8>
auto kernel_for(int splits) {
  return splits > 1 ? attention_kernel<AttentionOperand<T, kFp8>, kHeadDim, kFp8, true>
                    : attention_kernel<T, kHeadDim, kFp8, false>;
}

}  // namespace outrider
