#include "engine/ranks/rank_group.h"

#include <poll.h>

#include <algorithm>

namespace outrider {
namespace {

constexpr int kListenMilliseconds = 100;
// A process closes its sockets a moment before it can be reaped.
constexpr std::chrono::milliseconds kExitPatience{100};

}  // namespace

RankGroup::RankGroup(const std::vector<std::string>& command, const EngineConfig& config)
    : timeout_(static_cast<int64_t>(std::min(config.rank_timeout_seconds * 1e3, 1e9))) {
  std::vector<RankProcess> processes = spawn_ranks(command, config.ranks, config.devices);
  ranks_.reserve(processes.size());
  for (RankProcess& process : processes) {
    process.control().set_timeout(timeout_);
    ranks_.push_back({std::move(process), Clock::now(), {}});
  }
}

void RankGroup::broadcast(ToRank message) {
  const std::string bytes = encode_to_rank(std::move(message));
  try {
    for (Rank& rank : ranks_) rank.process.control().send_message(bytes);
  } catch (const Error& error) {
    blame(error);
  }
}

void RankGroup::listen(int wake_descriptor) {
  std::vector<pollfd> watched;
  watched.reserve(ranks_.size() + 1);
  for (Rank& rank : ranks_) watched.push_back({rank.process.control().descriptor(), POLLIN});
  watched.push_back({wake_descriptor, POLLIN});
  // Taken first, so that a pause of this process is never held against a rank.
  const Clock::time_point asked = Clock::now();
  if (poll(watched.data(), watched.size(), kListenMilliseconds) < 0) return;
  try {
    for (size_t index = 0; index < ranks_.size(); ++index) {
      Rank& rank = ranks_[index];
      if (watched[index].revents != 0) hear(rank);
      if (asked - rank.last_heard < timeout_) continue;
      fail(ErrorCode::kUnavailable, "rank ", index, " (process ", rank.process.pid(),
           ") has not responded for ", static_cast<double>(timeout_.count()) / 1e3, " s");
    }
  } catch (const Error& error) {
    blame(error);
  }
}

void RankGroup::hear(Rank& rank) {
  Socket& control = rank.process.control();
  FromRank message = decode_from_rank(control.receive_message());
  rank.last_heard = Clock::now();
  if (const auto* failure = std::get_if<Failure>(&message)) {
    fail(failure->code, control.peer(), ": ", failure->message);
  }
  if (!std::holds_alternative<Heartbeat>(message)) rank.answers.push_back(std::move(message));
}

// When a rank dies, its peers may be the first to complain. A rank that only reports a failure
// stays alive, so a dead one is the cause.
void RankGroup::blame(const Error& symptom) {
  for (Rank& rank : ranks_) {
    if (const std::optional<int> status = rank.process.wait(kExitPatience)) {
      fail(ErrorCode::kUnavailable, rank.process.control().peer(), " (process ", rank.process.pid(),
           ") ", describe_wait_status(*status));
    }
  }
  throw symptom;
}

std::optional<std::vector<FromRank>> RankGroup::take_answers() {
  if (std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.answers.empty(); })) {
    return std::nullopt;
  }
  std::vector<FromRank> answers;
  for (Rank& rank : ranks_) {
    answers.push_back(std::move(rank.answers.front()));
    rank.answers.pop_front();
  }
  return answers;
}

}  // namespace outrider
