#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "core/device.h"
#include "sampling/params.h"

namespace outrider {

// Every host value that a step's launches may depend on.
struct StepShape {
  int sequences = 0;
  int depth = 0;
  int rows = 0;  // the target's; with fewer than all_rows(), some drafts go unverified
  SamplerStages stages = 0;

  int all_rows() const { return sequences * (depth + 1); }
  bool operator<(const StepShape& other) const {
    return std::tie(sequences, depth, rows, stages) <
           std::tie(other.sequences, other.depth, other.rows, other.stages);
  }
};

// Captures each shape of step when it is first asked for. All ranks see the same plans, so they
// capture at the same steps.
class GraphCache {
 public:
  GraphCache(Device& device, std::function<void(const StepShape&)> enqueue)
      : device_(device), enqueue_(std::move(enqueue)) {}

  Graph& get(const StepShape& shape);

 private:
  struct Entry {
    std::unique_ptr<Graph> graph;
    uint64_t last_use = 0;
  };

  Device& device_;
  std::function<void(const StepShape&)> enqueue_;
  std::map<StepShape, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace outrider
