#pragma once

#include "distributed/communicator.h"

namespace outrider {

// Uses the peers' sockets only to hand out NCCL's id.
std::unique_ptr<Communicator> make_cuda_communicator(Device& device, Peers& peers,
                                                     size_t max_reduce_bytes);

}  // namespace outrider
