#include "engine/nodes/remote_nodes.h"

#include <spdlog/spdlog.h>

#include <set>

#include "engine/nodes/node_facts.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kGatePatience(50);

// Says each thing once, and only so many, so that strangers cannot fill the log.
Gate open_gate(const ClusterOptions& cluster) {
  constexpr size_t kMaxWarnings = 100;
  const auto warn = [said = std::set<std::string>()](const Error& error) mutable {
    if (said.size() < kMaxWarnings && said.insert(error.what()).second) {
      spdlog::warn("dropped a connection to master_port: {}", error.what());
    }
  };
  try {
    return {{cluster.master_addr, cluster.master_port}, cluster.key, warn};
  } catch (const Error& error) {
    fail(error.code(), "master_addr and master_port: ", error.what());
  }
}

}  // namespace

void RemoteNodes::gather(const ClusterOptions& cluster, LooseEnds loose_ends,
                         const std::function<void()>& check_interruption) {
  const std::vector<NodeFact> facts = gather_facts(config_);
  Gate gate = open_gate(cluster);
  spdlog::info("waiting at {} for the other nodes", gate.address().text());
  while (std::ssize(nodes_) < config_.nodes - 1) {
    check_interruption();
    std::vector<OpenedLink> links = gate.admit(kGatePatience);
    forget_lost_nodes();
    for (OpenedLink& link : links) {
      if (link.name == kNodeLink) greet(std::move(link.stream), facts);
    }
  }
  for (auto& [node, link] : nodes_) link.send(encode_to_node(Begin{}));
  open_tunnels(gate, std::move(loose_ends), check_interruption);
}

// A node that does not fit is turned away, and may come back mended.
void RemoteNodes::greet(TlsStream stream, const std::vector<NodeFact>& facts) {
  const std::string host = stream.peer();
  NodeLink link(std::move(stream), host, config_.rank_timeout());
  try {
    const std::optional<std::string> greeting = link.receive(config_.rank_timeout());
    if (!greeting) fail(ErrorCode::kUnavailable, "it did not say which node it is");
    const auto hello = expect<Hello>(decode_from_node(*greeting));
    const std::string objection = objection_to(hello, facts);
    require(objection.empty(), "node ", hello.node, ' ', objection);
    nodes_.emplace(hello.node, std::move(link));
    spdlog::info("node {} has joined from {}", hello.node, host);
  } catch (const Error& error) {
    spdlog::warn("turned away {}: {}", host, error.what());
    link.send(encode_to_node(Farewell{error.what()}));
  }
}

std::string RemoteNodes::objection_to(const Hello& hello,
                                      const std::vector<NodeFact>& facts) const {
  const std::string differences = differing_facts(facts, hello.facts);
  if (!differences.empty()) return "differs from node 0 in " + differences;
  if (hello.node < 1 || hello.node >= config_.nodes) return "is not one of the nodes";
  if (nodes_.contains(hello.node)) return "has joined already: give each host its own node_rank";
  return "";
}

// Until all have joined, a node can be restarted.
void RemoteNodes::forget_lost_nodes() {
  for (auto entry = nodes_.begin(); entry != nodes_.end();) {
    try {
      entry->second.receive();
      ++entry;
    } catch (const Error&) {
      spdlog::warn("node {} has left", entry->first);
      entry = nodes_.erase(entry);
    }
  }
}

void RemoteNodes::open_tunnels(Gate& gate, LooseEnds loose_ends,
                               const std::function<void()>& check_interruption) {
  Deadline deadline = Deadline::clock::now() + config_.rank_timeout();
  while (!loose_ends.empty()) {
    check_interruption();
    if (const std::optional<std::string> news = casualty()) fail(ErrorCode::kUnavailable, *news);
    if (Deadline::clock::now() > deadline) {
      const int rank = loose_ends.begin()->first.from;
      fail(ErrorCode::kUnavailable, "rank ", rank, " (on node ", node_of_rank(config_, rank),
           ") has not connected for ", config_.rank_timeout_seconds, " s");
    }
    for (OpenedLink& link : gate.admit(kGatePatience)) {
      auto end = loose_ends.extract(link.name);
      if (!end) continue;
      tunnels_.emplace_back(std::move(end.mapped()), std::move(link.stream));
      deadline = Deadline::clock::now() + config_.rank_timeout();
    }
  }
}

void RemoteNodes::check_files() {
  for (auto& [node, link] : nodes_) {
    link.send(encode_to_node(CheckFiles{}));
    const std::optional<std::string> bytes = link.receive(config_.rank_timeout());
    if (!bytes) fail(ErrorCode::kUnavailable, "node ", node, " has not responded");
    const FromNode answer = decode_from_node(*bytes);
    const auto* ended = std::get_if<RankEnded>(&answer);
    const std::string failure =
        ended != nullptr ? ended->description : expect<FilesChecked>(answer).failure;
    require(failure.empty(), "on node ", node, ", ", failure);
  }
}

std::optional<std::string> RemoteNodes::casualty() {
  for (auto& [node, link] : nodes_) {
    try {
      if (const std::optional<std::string> news = link.receive()) {
        return concat("on node ", node, ", ",
                      expect<RankEnded>(decode_from_node(*news)).description);
      }
    } catch (const Error& error) {
      return concat(describe_ranks(ranks_of_node(config_, node)), " (on node ", node,
                    "): ", error.what());
    }
  }
  return std::nullopt;
}

void RemoteNodes::dismiss(const std::string& failure) {
  for (auto& [node, link] : nodes_) link.send(encode_to_node(Farewell{failure}));
  nodes_.clear();
}

}  // namespace outrider
