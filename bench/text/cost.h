#pragma once

#include <cstddef>
#include <functional>

namespace outrider {

struct Cost {
  double cpu_seconds = 0;  // the least of several runs, which other load disturbs least
  size_t peak_bytes = 0;   // of resident memory, beyond what the process had before
};

Cost measure_cost(const std::function<void()>& work);

}  // namespace outrider
