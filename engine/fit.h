#pragma once

// Settles the limits that depend on memory, and the sizes of the KV, state and sliding pools.

#include "engine/memory_estimate.h"

namespace outrider {

// For a GPU of `gpu_bytes`. The limits that `options` leaves unset shrink until the workspace takes
// at most a quarter of what the weights leave, the KV pool holds one sequence of max_model_len, and
// each of max_num_seqs has a recurrent state. On a large GPU with memory to spare, an unset
// max_num_batched_tokens grows instead. The pools are a forecast, since the ranks size them
// from what is really left. Throws kResourceExhausted if nothing fits. It reads no hardware.
void fit_into_gpu(const EngineOptions& options, size_t gpu_bytes, const MemoryModel& estimate,
                  Resolution& resolution);

// On the CPU, the pools are fixed here, within the memory of this machine and its container.
void fit_into_host_memory(Resolution& resolution);

}  // namespace outrider
