#pragma once

#include "engine/nodes/node_messages.h"
#include "engine/options.h"

namespace outrider {

// This program, its models, and each setting that shapes what a rank computes or sends. Folders,
// GPU indices, threads and the share of GPU memory are each host's own affair.
std::vector<NodeFact> gather_facts(const EngineConfig& config);

// The names of the facts in `own` that `other` does not share, with commas between them.
std::string differing_facts(const std::vector<NodeFact>& own, const std::vector<NodeFact>& other);

}  // namespace outrider
