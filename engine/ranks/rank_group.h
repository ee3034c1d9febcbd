#pragma once

#include <chrono>
#include <list>
#include <optional>

#include "engine/nodes/remote_nodes.h"
#include "engine/ranks/local_ranks.h"
#include "engine/ranks/messages.h"
#include "engine/ranks/watchdog.h"

namespace outrider {

// The server's side of its ranks, on whatever host: it starts them, talks to all at once, and
// watches over them. When a rank has failed, died, fallen silent or got stuck in a step, a call
// throws an Error that names that rank.
class RankGroup {
 public:
  explicit RankGroup(const EngineConfig& config);

  // Waits for the other nodes, if any, and sets every rank loading. Each answers with Connected,
  // and then with Loaded.
  void start(const std::vector<std::string>& rank_command, const ClusterOptions& cluster,
             const std::function<void()>& check_interruption);

  void broadcast(ToRank message);

  // Waits a short while for news from the ranks, or until `wake_descriptor` is readable.
  void listen(int wake_descriptor = -1);

  // The oldest answer of each rank, once every rank has one.
  std::optional<std::vector<FromRank>> take_answers();
  // The oldest grammar that every rank has answered for, with the failure of any.
  std::optional<GrammarLoaded> take_loaded_grammar();

  void check_files_of_nodes() { nodes_.check_files(); }

  // Tells the other nodes to exit: cleanly, unless there is a `failure`.
  void dismiss_nodes(const std::string& failure = "") { nodes_.dismiss(failure); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Rank {
    std::string name;  // with its process or node
    Socket control;
    std::list<FromRank> answers;
    std::list<GrammarLoaded> loaded_grammars;
  };

  void hear(int index);
  void note_links(const Connected& links);
  void consult_watchdog() const;
  [[noreturn]] void blame(const Error& symptom);

  EngineConfig config_;
  RemoteNodes nodes_;
  LocalRanks processes_;
  std::vector<Rank> ranks_;
  Watchdog watchdog_;
  Clock::time_point last_listened_;
};

}  // namespace outrider
