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
  bool constrained = false;  // some sequence has a grammar

  int all_rows() const { return sequences * (depth + 1); }
  bool operator<(const StepShape& other) const {
    return std::tie(sequences, depth, rows, stages, constrained) <
           std::tie(other.sequences, other.depth, other.rows, other.stages, other.constrained);
  }
};

// A step is enqueued whole, or with a grammar in three parts: see grammar_masks.h.
enum class StepPart : uint8_t { kWhole, kDraft, kTarget, kVerify };

// Captures each shape of step when it is first asked for, with all its parts in order. All ranks
// see the same plans, so they capture at the same steps.
class GraphCache {
 public:
  using Enqueue = std::function<void(const StepShape&, StepPart)>;

  GraphCache(Device& device, Enqueue enqueue) : device_(device), enqueue_(std::move(enqueue)) {}

  Graph& get(const StepShape& shape, StepPart part = StepPart::kWhole);
  size_t shapes() const { return entries_.size(); }

 private:
  struct Entry {
    std::map<StepPart, std::unique_ptr<Graph>> graphs;
    uint64_t last_use = 0;
  };

  Device& device_;
  Enqueue enqueue_;
  std::map<StepShape, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace outrider
