#include "server/node/node.h"

#include <spdlog/spdlog.h>

#include <filesystem>

#include "engine/nodes/node_facts.h"
#include "engine/nodes/node_link.h"
#include "engine/nodes/wiring.h"
#include "engine/ranks/local_ranks.h"
#include "server/commands/preparation.h"
#include "server/commands/stop_signals.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kNewsPatience(20);
constexpr std::chrono::milliseconds kCallInterval(250);

// Unwinds the node after a signal, or when node 0 has stopped cleanly.
struct CleanStop {};

// One run of a node: find the models, join, start the ranks, watch them.
class Node {
 public:
  explicit Node(const Config& config) : config_(config), cluster_(config.engine.cluster) {}

  [[noreturn]] void run() {
    const EngineConfig engine = find_models();
    const Hello hello{cluster_.node_rank, gather_facts(engine)};
    NodeLink master(call(kNodeLink, [this] { stop_if_signalled(); }), "node 0",
                    engine.rank_timeout());
    master.send(encode_from_node(hello));
    while (!hear(master)) stop_if_signalled();
    start_ranks(engine, master);
    supervise(master);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void stop_if_signalled() {
    if (signals_.count() > 0) throw CleanStop();
  }

  EngineConfig find_models() {
    try {
      const auto interrupted = [this] { return signals_.count() > 0; };
      Preparation prepared = prepare(config_, GpuPolicy::kMustExist, interrupted);
      overlay_ = std::move(prepared.overlay);
      stamps_ = std::move(prepared.stamps);
      log_preparation(prepared);
      return prepared.model.config;
    } catch (const Error&) {
      stop_if_signalled();
      throw;
    }
  }

  // Tries until node 0 answers, or `between_tries` throws.
  TlsStream call(LinkName name, const std::function<void()>& between_tries) {
    for (std::string last_cause;; between_tries()) {
      try {
        return call_gate({cluster_.master_addr, cluster_.master_port}, cluster_.key, name);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::kUnavailable) {
          fail(error.code(), "cluster_key: ", error.what(), ", or is not Outrider's node 0");
        }
        if (std::exchange(last_cause, error.what()) != error.what()) {
          spdlog::info("waiting for node 0: {}", last_cause);
        }
      }
      signals_.count(kCallInterval);
    }
  }

  // The refusal, if a file has changed while the ranks load, and otherwise nothing.
  std::string changed_file() const {
    try {
      if (stamps_) stamps_->require_unchanged();
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  // Waits a short while for node 0, and tells whether it said to begin. A farewell throws.
  bool hear(NodeLink& master) {
    const std::optional<std::string> bytes = master.receive(kNewsPatience);
    if (!bytes) return false;
    const ToNode message = decode_to_node(*bytes);
    if (std::holds_alternative<CheckFiles>(message)) {
      master.send(encode_from_node(FilesChecked{changed_file()}));
      stamps_.reset();
      return false;
    }
    const auto* farewell = std::get_if<Farewell>(&message);
    if (farewell == nullptr) return true;
    if (farewell->failure.empty()) throw CleanStop();
    fail(ErrorCode::kUnavailable, "node 0 reports: ", farewell->failure);
  }

  void start_ranks(const EngineConfig& engine, NodeLink& master) {
    const Range own = ranks_of_node(engine, cluster_.node_rank);
    Wiring wiring = wire_ranks(engine, cluster_.node_rank);
    ranks_ = LocalRanks({executable_, "rank"}, engine, std::move(wiring.peers));
    for (int rank = own.begin; rank < own.end; ++rank) {
      wiring.loose_ends[control_link(rank)] = ranks_.take_control(rank);
    }
    for (auto& [name, end] : wiring.loose_ends) {
      tunnels_.emplace_back(std::move(end), call(name, [&] {
                              hear(master);
                              stop_if_signalled();
                            }));
    }
    spdlog::info("joined node 0 with {}", describe_ranks(own));
  }

  // Node 0 decides what a rank's end means: it may be stopping.
  [[noreturn]] void supervise(NodeLink& master) {
    for (bool has_reported = false;; hear(master)) {
      if (const std::optional<std::string> casualty = ranks_.casualty()) {
        if (!std::exchange(has_reported, true)) {
          const std::string cause = changed_file();
          master.send(encode_from_node(RankEnded{cause.empty() ? *casualty : cause}));
        }
      }
      stop_after_grace();
    }
  }

  // All hosts are usually signalled together, and node 0 needs these ranks to drain.
  void stop_after_grace() {
    const int signals = signals_.count();
    if (signals == 0) return;
    const std::chrono::duration<double> grace(config_.shutdown_timeout_seconds);
    if (!signalled_at_) {
      signalled_at_ = Clock::now();
      spdlog::info("stopping when node 0 does, in {} s, or at a second signal", grace.count());
    }
    if (signals > 1 || Clock::now() - *signalled_at_ >= grace) throw CleanStop();
  }

  const Config& config_;
  const ClusterOptions& cluster_;
  const std::string executable_ = std::filesystem::read_symlink("/proc/self/exe");
  std::unique_ptr<ModelOverlay> overlay_;
  std::unique_ptr<const ModelStamps> stamps_;  // until all ranks have loaded
  StopSignals signals_;                        // before the members that start threads
  std::optional<Clock::time_point> signalled_at_;
  std::list<Tunnel> tunnels_;
  LocalRanks ranks_;
};

}  // namespace

void serve_as_node(const Config& config) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    Node(config).run();
  } catch (const CleanStop&) {
    spdlog::info("stopped");
  }
}

}  // namespace outrider
