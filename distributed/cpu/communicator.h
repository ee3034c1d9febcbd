#pragma once

#include "distributed/communicator.h"

namespace outrider {

std::unique_ptr<Communicator> make_cpu_communicator(Device& device, Peers peers);

}  // namespace outrider
