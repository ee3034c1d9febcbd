#pragma once

#include "sampling/row.h"
#include "sampling/thread_block.h"

namespace outrider {

// Writes out finished rows: a greedy row is 1 at its pick, and a row without a pick is all 0.
struct WriteProbabilities {
  static constexpr int kBlockSize = kTileBlockSize;

  const Row* rows = nullptr;
  Range shard;
  Tiling tiling;
  float* probabilities = nullptr;  // out [rows, stride]
  int stride = 0;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int tile) const {
    const int index = tiling.row_of(tile);
    const Row& row = rows[index];
    const Range groups = tiling.groups_of(tile);
    const TokenId begin = larger(shard.begin, groups.begin * kGroupSize);
    const TokenId end = smaller(shard.end, groups.end * kGroupSize);
    float* columns = probabilities + int64_t{index} * stride;
    for (TokenId token = begin + block.thread(); token < end; token += block.size()) {
      columns[token - shard.begin] = probability(row, token);
    }
  }

 private:
  OUTRIDER_PORTABLE static float probability(const Row& row, TokenId token) {
    if (!row.controls.sampled || row.pick.id == kNoToken) return token == row.pick.id ? 1 : 0;
    return row.distribution.probability(row.source.logit_of(token), row.controls.scale);
  }
};

}  // namespace outrider
