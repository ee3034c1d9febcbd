#include "engine/ranks/rank_group.h"

#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iomanip>
#include <thread>

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kListenTime(100);
// A process closes its sockets a moment before it can be reaped, and its node can tell of it.
constexpr std::chrono::milliseconds kExitPatience(500);
constexpr std::chrono::milliseconds kExitPollInterval(5);
// A GPU shows no progress within a step, so a step gets one timeout for each whole run of this many
// tokens that it may hold.
constexpr int kStepTokensPerTimeout = 2048;
constexpr const char* kNcclAdvice =
    ". NCCL_DEBUG=INFO shows where NCCL waits. If NCCL_P2P_DISABLE=1 helps, the links between the "
    "GPUs are at fault; between hosts, check NCCL_SOCKET_IFNAME and the firewall";

std::chrono::milliseconds stall_limit(const EngineConfig& config) {
  if (config.device == DeviceKind::kCpu) return config.rank_timeout();
  return config.rank_timeout() * std::max(1, config.max_num_batched_tokens / kStepTokensPerTimeout);
}

std::string in_seconds(std::chrono::duration<double> length) {
  return concat(std::fixed, std::setprecision(1), length.count(), " s");
}

}  // namespace

RankGroup::RankGroup(const EngineConfig& config)
    : config_(config),
      nodes_(config),
      ranks_(config.ranks),
      watchdog_(config.ranks, config.rank_timeout(), stall_limit(config)) {}

void RankGroup::start(const std::vector<std::string>& rank_command, const ClusterOptions& cluster,
                      const std::function<void()>& check_interruption) {
  Wiring wiring = wire_ranks(config_, 0);
  const int local_ranks = ranks_of_node(config_, 0).size();
  for (int rank = local_ranks; rank < config_.ranks; ++rank) {
    auto [near, far] = make_socket_pair();
    const std::string name = concat("rank ", rank, " (on node ", node_of_rank(config_, rank), ")");
    ranks_[rank] = {name, Socket(std::move(near), name)};
    wiring.loose_ends[control_link(rank)] = Socket(std::move(far), "the server");
  }
  if (config_.nodes > 1) {
    nodes_.gather(cluster, std::move(wiring.loose_ends), check_interruption);
  }
  processes_ = LocalRanks(rank_command, config_, std::move(wiring.peers));
  for (int rank = 0; rank < local_ranks; ++rank) {
    ranks_[rank] = {processes_.name(rank), processes_.take_control(rank)};
  }
  for (Rank& rank : ranks_) rank.control.set_timeout(config_.rank_timeout());
  last_listened_ = Clock::now();
}

void RankGroup::broadcast(ToRank message) {
  if (std::holds_alternative<StepPlan>(message)) watchdog_.begin_step();
  const std::string bytes = encode_to_rank(std::move(message));
  try {
    for (Rank& rank : ranks_) rank.control.send_message(bytes);
  } catch (const Error& error) {
    blame(error);
  }
}

void RankGroup::listen(int wake_descriptor) {
  std::vector<pollfd> watched;
  watched.reserve(ranks_.size() + 1);
  for (const Rank& rank : ranks_) watched.push_back({rank.control.descriptor(), POLLIN});
  watched.push_back({wake_descriptor, POLLIN});
  const auto patience = std::min(kListenTime, config_.rank_timeout() / 8);
  if (poll(watched.data(), watched.size(), static_cast<int>(patience.count())) < 0) return;
  const Clock::time_point before = std::exchange(last_listened_, Clock::now());
  watchdog_.pass_time(last_listened_ - before);
  try {
    for (int index = 0; index < config_.ranks; ++index) {
      if (watched[index].revents != 0) hear(index);
    }
  } catch (const Error& error) {
    blame(error);
  }
  consult_watchdog();
}

void RankGroup::hear(int index) {
  Rank& rank = ranks_[index];
  FromRank message = decode_from_rank(rank.control.receive_message());
  if (const auto* failure = std::get_if<Failure>(&message)) {
    fail(failure->code, rank.control.peer(), ": ", failure->message);
  }
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    watchdog_.hear_heartbeat(index, heartbeat->work_done);
  } else if (auto* loaded = std::get_if<GrammarLoaded>(&message)) {
    rank.loaded_grammars.push_back(std::move(*loaded));
  } else {
    watchdog_.hear_answer(index);
    rank.answers.push_back(std::move(message));
  }
}

void RankGroup::consult_watchdog() const {
  if (const std::optional<Watchdog::Silence> silence = watchdog_.silence()) {
    fail(ErrorCode::kUnavailable, ranks_[silence->rank].name, " has not responded for ",
         in_seconds(silence->length));
  }
  if (watchdog_.cannot_connect()) {
    fail(ErrorCode::kUnavailable, "the ranks have not connected to each other within ",
         in_seconds(watchdog_.connect_limit()), " (", Watchdog::kConnectLimits,
         " times rank_timeout)", config_.device == DeviceKind::kCuda ? kNcclAdvice : "");
  }
  if (!watchdog_.is_stalled()) return;
  std::string stuck;
  for (const Rank& rank : ranks_) {
    if (rank.answers.empty()) stuck += (stuck.empty() ? "" : ", ") + rank.name;
  }
  fail(ErrorCode::kUnavailable, "a step has made no progress for ",
       in_seconds(watchdog_.stall_limit()), " on ", stuck);
}

// When a rank dies, its peers may be the first to complain. A rank that only reports a failure
// stays alive, so a dead one is the cause.
void RankGroup::blame(const Error& symptom) {
  for (const auto deadline = Clock::now() + kExitPatience; Clock::now() < deadline;) {
    std::optional<std::string> casualty = processes_.casualty();
    if (!casualty) casualty = nodes_.casualty();
    if (casualty) fail(ErrorCode::kUnavailable, *casualty);
    std::this_thread::sleep_for(kExitPollInterval);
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
  if (std::holds_alternative<StepResult>(answers.front())) watchdog_.end_step();
  if (const auto* links = std::get_if<Connected>(&answers.front())) note_links(*links);
  return answers;
}

void RankGroup::note_links(const Connected& links) {
  const std::chrono::duration<double> link_time(links.full_step_seconds);
  watchdog_.hear_connected(std::chrono::duration_cast<Watchdog::Duration>(link_time));
  if (config_.ranks == 1) return;
  spdlog::info(
      "the {} ranks are connected, and their first exchange was correct: an all-reduce takes "
      "{:.0f} us for one token ({} bytes) and {:.0f} us for {} KiB, so a full step will spend "
      "about {:.1f} ms on them",
      config_.ranks, links.one_row.seconds * 1e6, links.one_row.bytes,
      links.many_rows.seconds * 1e6, links.many_rows.bytes >> 10, links.full_step_seconds * 1e3);
}

std::optional<GrammarLoaded> RankGroup::take_loaded_grammar() {
  if (std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.loaded_grammars.empty(); })) {
    return std::nullopt;
  }
  GrammarLoaded joint;
  for (Rank& rank : ranks_) {
    if (joint.failure.empty()) joint = std::move(rank.loaded_grammars.front());
    rank.loaded_grammars.pop_front();
  }
  return joint;
}

}  // namespace outrider
