#include "engine/ranks/watchdog.h"

#include <algorithm>
#include <utility>

namespace outrider {

// The watcher looks far more often than the limits. So a long gap means that it was paused itself,
// or its whole machine, and that is not held against a rank.
void Watchdog::pass_time(Duration elapsed) { now_ += std::min(elapsed, silence_limit_ / 4); }

void Watchdog::hear_heartbeat(int rank, uint64_t work_done) {
  ranks_[rank].last_heard = now_;
  if (std::exchange(ranks_[rank].work_done, work_done) != work_done) last_progress_ = now_;
}

void Watchdog::hear_answer(int rank) { ranks_[rank].last_heard = last_progress_ = now_; }

void Watchdog::begin_step() {
  if (open_steps_++ == 0) last_progress_ = now_;
}

std::optional<Watchdog::Silence> Watchdog::silence() const {
  const auto quietest = std::ranges::min_element(ranks_, {}, &Rank::last_heard);
  const Duration length = now_ - quietest->last_heard;
  if (length < (is_stalled() ? silence_limit_ / 2 : silence_limit_)) return std::nullopt;
  return Silence{static_cast<int>(quietest - ranks_.begin()), length};
}

}  // namespace outrider
