#pragma once

#include "core/portable.h"

namespace outrider {

// Rank `rank`'s part of [0, count), cut at multiples of `unit`. Parts ascend with the rank and
// differ by at most one unit, the larger first; with too few units the last ranks get nothing.
Range shard_range(int count, int rank, int ranks, int unit = 1);

struct HeadShard {
  Range query;
  Range kv;
};

// Cuts the attention heads. Ranks take whole KV groups: a KV head with its query heads. With fewer
// KV heads than ranks, several ranks hold a copy of one KV head and share out its query heads.
// Throws if some rank would be left without a query head.
HeadShard shard_heads(int query_heads, int kv_heads, int rank, int ranks);

}  // namespace outrider
