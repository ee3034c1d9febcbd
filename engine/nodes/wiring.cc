#include "engine/nodes/wiring.h"

namespace outrider {
namespace {

// Whether the link between the ranks `low` < `high` starts at, ends at or passes through `node`.
bool touches(const EngineConfig& config, int node, int low, int high) {
  const int low_node = node_of_rank(config, low);
  const int high_node = node_of_rank(config, high);
  if (low_node == high_node) return low_node == node;
  // NCCL needs only its id from rank 0, and then makes connections of its own.
  if (config.device == DeviceKind::kCuda && low != 0) return false;
  return node == 0 || node == low_node || node == high_node;
}

}  // namespace

Range ranks_of_node(const EngineConfig& config, int node) {
  return shard_range(config.ranks, node, config.nodes);
}

int node_of_rank(const EngineConfig& config, int rank) { return rank / config.ranks_per_node(); }

std::string describe_ranks(Range ranks) {
  if (ranks.size() == 1) return concat("rank ", ranks.begin);
  return concat("ranks ", ranks.begin, " to ", ranks.end - 1);
}

Wiring wire_ranks(const EngineConfig& config, int node) {
  const Range own = ranks_of_node(config, node);
  Wiring wiring;
  for (int rank = own.begin; rank < own.end; ++rank) {
    wiring.peers.push_back({rank, std::vector<Socket>(config.ranks)});
  }
  const auto place = [&](int rank, int peer, Descriptor end) {
    Socket socket(std::move(end), concat("rank ", peer));
    if (node_of_rank(config, rank) == node) {
      wiring.peers[rank - own.begin].sockets[peer] = std::move(socket);
    } else {
      // A link is named after the rank on the node that calls.
      wiring.loose_ends[node == 0 ? LinkName{rank, peer} : LinkName{peer, rank}] =
          std::move(socket);
    }
  };
  for (int high = 0; high < config.ranks; ++high) {
    for (int low = 0; low < high; ++low) {
      if (!touches(config, node, low, high)) continue;
      auto [low_end, high_end] = make_socket_pair();
      place(low, high, std::move(low_end));
      place(high, low, std::move(high_end));
    }
  }
  return wiring;
}

}  // namespace outrider
