#include "engine/ranks/watchdog.h"

#include <algorithm>
#include <utility>

namespace outrider {

// The watcher looks far more often than the limits. So a long gap means that it was paused itself,
// or its whole machine, and that is not held against a rank.
void Watchdog::pass_time(Duration elapsed) { now_ += std::min(elapsed, silence_limit_ / 4); }

void Watchdog::hear(int rank) {
  ranks_[rank].last_heard = now_;
  if (!std::exchange(ranks_[rank].has_started, true)) last_start_ = now_;
}

void Watchdog::hear_heartbeat(int rank, uint64_t work_done) {
  hear(rank);
  if (std::exchange(ranks_[rank].work_done, work_done) != work_done) last_progress_ = now_;
}

void Watchdog::hear_answer(int rank) {
  hear(rank);
  last_progress_ = now_;
}

// Twice, since links are shared and the time is a projection.
void Watchdog::hear_connected(Duration link_time) {
  is_connected_ = true;
  stall_limit_ += 2 * link_time;
}

bool Watchdog::cannot_connect() const {
  return !is_connected_ && ranks_.size() > 1 && std::ranges::all_of(ranks_, &Rank::has_started) &&
         now_ - last_start_ >= connect_limit();
}

void Watchdog::begin_step() {
  if (open_steps_++ == 0) last_progress_ = now_;
}

std::optional<Watchdog::Silence> Watchdog::silence() const {
  const Duration limit = is_stalled() ? silence_limit_ / 2 : silence_limit_;
  std::optional<Silence> longest;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    const Duration length = now_ - ranks_[rank].last_heard;
    if (length < limit || (!ranks_[rank].has_started && length < kStartLimit)) continue;
    if (!longest || length > longest->length) longest = {rank, length};
  }
  return longest;
}

}  // namespace outrider
