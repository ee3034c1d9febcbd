#pragma once

#include <functional>

#include "distributed/communicator.h"

namespace outrider {

using RankBody = std::function<void(Device&, Communicator&)>;

// Runs `body` as every rank, each on a thread with a device of its own. On a GPU the ranks
// exchange through host memory, not NCCL: quick for any number of ranks, but not capturable.
void on_rank_threads(DeviceKind kind, int ranks, const RankBody& body);

// Runs `body` as every rank, each in a process of its own, with the communicator that the server
// uses. Each process is this test program, repeating the current test up to this call and ending
// after it: so a test calls this once, and checks its results inside `body`.
void on_rank_processes(DeviceKind kind, int ranks, const RankBody& body);

}  // namespace outrider
