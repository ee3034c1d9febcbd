#pragma once

// Which sockets a node makes for the ranks. Each node holds an equal run of consecutive ranks.

#include <map>
#include <vector>

#include "distributed/network/gate.h"
#include "distributed/shard.h"
#include "engine/options.h"

namespace outrider {

// The link {a, b} is rank a's socket to rank b, and {a, a} its socket to the server.
constexpr LinkName control_link(int rank) { return {rank, rank}; }
// A node's own link to node 0.
inline constexpr LinkName kNodeLink{-1, -1};

// Sockets that still need a tunnel, by the name of the link that it must carry.
using LooseEnds = std::map<LinkName, Socket>;

struct Wiring {
  std::vector<Peers> peers;  // of this node's ranks
  LooseEnds loose_ends;
};

Range ranks_of_node(const EngineConfig& config, int node);
int node_of_rank(const EngineConfig& config, int rank);

// "rank 1" or "ranks 4 to 7".
std::string describe_ranks(Range ranks);

// Connects the ranks to each other. Every link between hosts passes through node 0, so that only
// one port need be open.
Wiring wire_ranks(const EngineConfig& config, int node);

}  // namespace outrider
