#pragma once

#include "core/buffer.h"

namespace outrider {

// Captures `enqueue` in a graph, and returns the median time of a replay in a run of them.
double time_graph_us(Device& device, const std::function<void()>& enqueue);

// The time of a graph that only reads the values, whose number is a multiple of 4.
double time_one_read_us(Device& device, const Buffer<float>& values);

}  // namespace outrider
