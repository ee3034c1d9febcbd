#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/options.h"

namespace outrider {

// The sizes of the pools that the scheduler lends out.
struct CacheSizes {
  int32_t kv_pages = 0;
  int32_t states = 0;  // for running sequences and snapshots alike; 0 without recurrent layers
  // For the target's sliding layers, and the widest of their windows; both 0 without any.
  int32_t sliding_pages = 0;
  int32_t window = 0;
};

// What the entries of those pools take on one rank.
struct CacheCosts {
  // In the target's full layers and the drafter's. With none of either it is 0, and KV pages only
  // stand for their tokens in the prefix cache.
  size_t kv_bytes_per_token = 0;
  size_t state_bytes = 0;  // of one recurrent state
  size_t sliding_bytes_per_token = 0;
  int window = 0;
};

// What a GPU rank keeps free for graphs, and for kernels that the driver has yet to load.
inline constexpr double kGpuReserveBytes = 1 << 30;

// The share of a GPU's memory that its ranks may fill. A KV pool of a given size overrides a lower
// gpu_memory_utilization than the default.
double gpu_share(const EngineConfig& config);

// The most sliding pages that a sequence holds: its window, and a step's rows. 0 without a window.
int most_sliding_pages(const EngineConfig& config, int window);

// The sliding pool's part of `bytes` if both pools are to run out at once, with sequences of a
// usual length. It is at least one sequence's most, and no more than max_num_seqs could use.
int64_t balanced_sliding_pages(const EngineConfig& config, const CacheCosts& costs, size_t bytes);

// Shares `bytes` between the pools. One whose size the config gives gets that, whether or not it
// fits. Otherwise the KV gets one sequence of max_model_len if it can, and at least half beside
// states, or its balanced part beside sliding pages. No pool grows past what max_num_seqs could
// use, and one sequence always gets its state or its sliding pages.
CacheSizes share_cache_memory(const EngineConfig& config, const CacheCosts& costs, size_t bytes);

}  // namespace outrider
