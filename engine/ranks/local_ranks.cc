#include "engine/ranks/local_ranks.h"

#include "engine/ranks/messages.h"

namespace outrider {

LocalRanks::LocalRanks(const std::vector<std::string>& command, const EngineConfig& config,
                       std::vector<Peers> peers)
    : first_rank_(peers.front().rank),
      processes_(spawn_ranks(command, std::move(peers), config.devices)) {
  for (RankProcess& started : processes_) {
    try {
      started.control().send_message(encode_to_rank(config));
    } catch (const Error&) {
      continue;  // it has ended already, which casualty() will explain
    }
  }
}

std::string LocalRanks::name(int rank) {
  return concat("rank ", rank, " (process ", process(rank).pid(), ")");
}

std::optional<std::string> LocalRanks::casualty() {
  for (int rank = first_rank_; rank < first_rank_ + std::ssize(processes_); ++rank) {
    if (const std::optional<int> status = process(rank).wait({})) {
      return concat(name(rank), ' ', describe_wait_status(*status));
    }
  }
  return std::nullopt;
}

}  // namespace outrider
