#include "distributed/shard.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace outrider {
namespace {

TEST(Shard, RangesTileTheWholeEvenly) {
  for (const int count : {1, 31, 301, 49152, 151665}) {
    for (int ranks = 1; ranks <= 8; ++ranks) {
      int covered = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const Range range = shard_range(count, rank, ranks, 32);
        EXPECT_EQ(range.begin, covered);
        EXPECT_TRUE(range.begin % 32 == 0 || range.size() == 0);
        EXPECT_LE(range.size(), round_up(ceil_div(count, ranks), 32));
        covered = range.end;
      }
      EXPECT_EQ(covered, count);
    }
  }
}

TEST(Shard, EveryQueryHeadLivesOnceBesideItsKvHead) {
  for (int kv_heads = 1; kv_heads <= 8; ++kv_heads) {
    for (int group = 1; group <= 7; ++group) {
      const int query_heads = kv_heads * group;
      for (int ranks = 1; ranks <= query_heads; ++ranks) {
        int covered = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          const auto [query, kv] = shard_heads(query_heads, kv_heads, rank, ranks);
          ASSERT_EQ(query.begin, covered);
          ASSERT_GT(query.size(), 0);
          // The rule by which attention finds a local query head's local KV head.
          for (int head = 0; head < query.size(); ++head) {
            ASSERT_EQ(kv.begin + head / (query.size() / kv.size()), (query.begin + head) / group);
          }
          covered = query.end;
        }
        ASSERT_EQ(covered, query_heads);
      }
      EXPECT_THROW(shard_heads(query_heads, kv_heads, 0, query_heads + 1), Error);
    }
  }
}

}  // namespace
}  // namespace outrider
