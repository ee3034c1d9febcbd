#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/options.h"

namespace outrider {

// The sizes of the pools that the scheduler lends out.
struct CacheSizes {
  int32_t kv_pages = 0;
  int32_t states = 0;  // for running sequences and snapshots alike; 0 without recurrent layers
};

// What the entries of those pools take on one rank.
struct CacheCosts {
  size_t kv_bytes_per_token = 0;  // the drafter's included
  size_t state_bytes = 0;
};

// What a GPU rank keeps free for graphs, and for kernels that the driver has yet to load.
inline constexpr double kGpuReserveBytes = 1 << 30;

// The share of a GPU's memory that its ranks may fill. A KV pool of a given size overrides a lower
// gpu_memory_utilization than the default.
double gpu_share(const EngineConfig& config);

// Shares `bytes` between the pools. One whose size the config gives gets that, whether or not it
// fits. Otherwise the KV gets at least half, and one sequence of max_model_len if it can; neither
// pool grows past what max_num_seqs could use; and a recurrent model gets at least one state.
CacheSizes share_cache_memory(const EngineConfig& config, const CacheCosts& costs, size_t bytes);

}  // namespace outrider
