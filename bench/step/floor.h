#pragma once

#include <algorithm>
#include <vector>

#include "engine/model/weights.h"

namespace outrider {

// What no step can beat by much: the model's matrix products alone, through plain cuBLAS in one
// graph, plus the time to read the step's keys and values once.
class Floor {
 public:
  Floor(Device& device, const ModelConfig& config);

  double products_ms(int rows, int head_rows);
  double read_ms(double bytes);
  double kv_read_ms(int64_t tokens);

 private:
  Device& device_;
  ModelWeights weights_;
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace outrider
