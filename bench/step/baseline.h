#pragma once

#include <algorithm>
#include <vector>

#include "engine/model/weights.h"

namespace outrider {

// What steps are compared with: the model's GEMMs alone through plain cuBLAS, in one graph, and the
// time to read bytes at the memory's measured bandwidth. Only the latter is a bound.
class Baseline {
 public:
  Baseline(Device& device, const ModelConfig& config);

  // As in the engine, the rows that need no logits stop at the last layer's keys and values.
  double cublas_ms(int rows, int logit_rows);
  double read_ms(double bytes);

 private:
  Device& device_;
  ModelWeights weights_;
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace outrider
