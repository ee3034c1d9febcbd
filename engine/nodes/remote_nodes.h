#pragma once

#include <functional>
#include <list>
#include <map>

#include "engine/nodes/node_link.h"
#include "engine/nodes/node_messages.h"
#include "engine/nodes/wiring.h"

namespace outrider {

// The other nodes, seen from node 0.
class RemoteNodes {
 public:
  explicit RemoteNodes(EngineConfig config) : config_(std::move(config)) {}

  // Waits until every node has joined and has opened a tunnel to each of the loose ends. The port
  // is open only meanwhile. `check_interruption` is called often, and may throw.
  void gather(const ClusterOptions& cluster, LooseEnds loose_ends,
              const std::function<void()>& check_interruption);

  // Throws if a node's model files have changed since it joined.
  void check_files();

  // Describes a remote rank that has ended, or a node that is lost, if there is one.
  std::optional<std::string> casualty();

  // Tells the nodes to exit: cleanly, unless there is a `failure`.
  void dismiss(const std::string& failure);

 private:
  void greet(TlsStream stream, const std::vector<NodeFact>& facts);
  std::string objection_to(const Hello& hello, const std::vector<NodeFact>& facts) const;
  void forget_lost_nodes();
  void open_tunnels(Gate& gate, LooseEnds loose_ends,
                    const std::function<void()>& check_interruption);

  EngineConfig config_;
  std::list<Tunnel> tunnels_;
  std::map<int, NodeLink> nodes_;
};

}  // namespace outrider
