#pragma once

#include <chrono>
#include <list>
#include <optional>

#include "distributed/rank_process.h"
#include "engine/ranks/messages.h"

namespace outrider {

// The server's side of its ranks: it starts them, talks to all at once, and watches over them.
// When a rank has failed, died or fallen silent, a call throws an Error that names that rank.
class RankGroup {
 public:
  RankGroup(const std::vector<std::string>& command, const EngineConfig& config);

  void broadcast(ToRank message);

  // Waits a short while for news from the ranks, or until `wake_descriptor` is readable.
  void listen(int wake_descriptor = -1);

  // The oldest answer of each rank, once every rank has one.
  std::optional<std::vector<FromRank>> take_answers();

 private:
  using Clock = std::chrono::steady_clock;

  struct Rank {
    RankProcess process;
    Clock::time_point last_heard;
    std::list<FromRank> answers;
  };

  void hear(Rank& rank);
  [[noreturn]] void blame(const Error& symptom);

  std::chrono::milliseconds timeout_;
  std::vector<Rank> ranks_;
};

}  // namespace outrider
