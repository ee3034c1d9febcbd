#include "engine/nodes/wiring.h"

#include <gtest/gtest.h>

#include <set>

namespace outrider {
namespace {

// Every node's wiring, joined as the tunnels would join it.
class WiredCluster {
 public:
  explicit WiredCluster(const EngineConfig& config) : config_(config) {
    for (int node = 0; node < config.nodes; ++node) nodes_.push_back(wire_ranks(config, node));
  }

  // The names that node 0 awaits, or those that the others call with.
  std::multiset<LinkName> link_names(bool of_node_0) const {
    std::multiset<LinkName> names;
    for (const Wiring& wiring :
         of_node_0 ? std::span(nodes_).first(1) : std::span(nodes_).subspan(1)) {
      for (const auto& [name, end] : wiring.loose_ends) names.insert(name);
    }
    return names;
  }

  // Whether a byte that `from` sends to `to` arrives there, as coming from `from`.
  bool carries(int from, int to) {
    std::byte byte{};
    if (socket(from, to).descriptor() < 0) return false;
    socket(from, to).send({&byte, 1});
    for (int hop = 0; hop < 2; ++hop) run_tunnels();
    return socket(to, from).receive_some({&byte, 1}) == 1;
  }

 private:
  Socket& socket(int rank, int peer) {
    const int node = node_of_rank(config_, rank);
    return nodes_.at(node).peers.at(rank - ranks_of_node(config_, node).begin).sockets.at(peer);
  }

  void run_tunnels() {
    for (auto& [name, near] : nodes_[0].loose_ends) {
      Socket& far = nodes_.at(node_of_rank(config_, name.from)).loose_ends.at(name);
      std::byte byte{};
      if (near.receive_some({&byte, 1}) == 1) far.send({&byte, 1});
      if (far.receive_some({&byte, 1}) == 1) near.send({&byte, 1});
    }
  }

  EngineConfig config_;
  std::vector<Wiring> nodes_;
};

void expect_needed_links(const EngineConfig& config) {
  SCOPED_TRACE(concat(config.ranks, " ranks on ", config.nodes, " nodes"));
  WiredCluster cluster(config);
  ASSERT_EQ(cluster.link_names(true), cluster.link_names(false));
  for (int from = 0; from < (config.device == DeviceKind::kCpu ? config.ranks : 1); ++from) {
    for (int to = 0; to < config.ranks; ++to) {
      EXPECT_EQ(cluster.carries(from, to), from != to) << from << " to " << to;
    }
  }
}

TEST(NodeWiring, JoinsAllCpuRanksAndEachGpuRankToTheFirst) {
  for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    for (int nodes = 1; nodes <= 4; ++nodes) {
      for (int each = 1; each <= 3; ++each) {
        expect_needed_links({.device = device, .ranks = nodes * each, .nodes = nodes});
      }
    }
  }
}

TEST(NodeWiring, GpuRanksNeedOneTunnelEach) {
  const WiredCluster cluster({.device = DeviceKind::kCuda, .ranks = 16, .nodes = 4});
  EXPECT_EQ(cluster.link_names(true).size(), 12);
}

}  // namespace
}  // namespace outrider
