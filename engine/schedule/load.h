#pragma once

#include <cstdint>

namespace outrider {

struct EngineLoad {
  int running = 0;
  int waiting = 0;
  int64_t kv_tokens_in_use = 0;
  int64_t preemptions = 0;
  int64_t prefix_queried_tokens = 0;  // looked up in the prefix cache so far
  int64_t prefix_hit_tokens = 0;
  int snapshots = 0;                        // of recurrent state, in the prefix cache
  int64_t prefix_tokens_past_snapshot = 0;  // whose KV was cached, but which were computed again
  int draft_length = 0;  // the most drafts that the latest decoding step gave a sequence
  int64_t sliding_tokens_in_use = 0;  // in the sliding layers' pool
};

}  // namespace outrider
