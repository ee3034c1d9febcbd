#pragma once

#include "distributed/rank_process.h"
#include "engine/options.h"

namespace outrider {

// The rank processes of this host. They die with this object, or with the thread that made it.
class LocalRanks {
 public:
  LocalRanks() = default;
  // Starts a rank for each of `peers`, and sends it the config.
  LocalRanks(const std::vector<std::string>& command, const EngineConfig& config,
             std::vector<Peers> peers);

  // The socket for the rest of the conversation with a rank. It can be taken once.
  Socket take_control(int rank) { return std::move(process(rank).control()); }

  // "rank 1 (process 4242)".
  std::string name(int rank);

  // A rank that has ended, and how, if there is one.
  std::optional<std::string> casualty();

 private:
  RankProcess& process(int rank) { return processes_.at(rank - first_rank_); }

  int first_rank_ = 0;
  std::vector<RankProcess> processes_;
};

}  // namespace outrider
