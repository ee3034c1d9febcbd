#pragma once

#include "distributed/communicator.h"

namespace outrider {

// What an all_reduce of some size took, from its launch to its end.
struct ReduceTime {
  size_t bytes = 0;
  double seconds = 0;
};

// Has both collectives move known values, throws kUnavailable if one arrives changed, and times
// all_reduce. `bytes` is a multiple of 16. Every rank must call it.
ReduceTime check_links(Device& device, Communicator& communicator, size_t bytes, int repeats);

}  // namespace outrider
