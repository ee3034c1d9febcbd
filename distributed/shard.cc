#include "distributed/shard.h"

#include <algorithm>

#include "core/error.h"

namespace outrider {

Range shard_range(int count, int rank, int ranks, int unit) {
  const int units = ceil_div(count, unit);
  const auto edge = [&](int index) {
    return std::min(count, (index * (units / ranks) + std::min(index, units % ranks)) * unit);
  };
  return {edge(rank), edge(rank + 1)};
}

HeadShard shard_heads(int query_heads, int kv_heads, int rank, int ranks) {
  require(ranks <= query_heads, "tensor_parallel_size is ", ranks, ", but the model has only ",
          query_heads, " attention heads");
  const int group = query_heads / kv_heads;
  if (kv_heads >= ranks) {
    const Range kv = shard_range(kv_heads, rank, ranks);
    return {{kv.begin * group, kv.end * group}, kv};
  }
  int head = 0;
  while (!shard_range(ranks, head, kv_heads).contains(rank)) ++head;
  const Range holders = shard_range(ranks, head, kv_heads);
  const Range part = shard_range(group, rank - holders.begin, holders.size());
  return {{head * group + part.begin, head * group + part.end}, {head, head + 1}};
}

}  // namespace outrider
