#include "server/commands/stop_signals.h"

namespace outrider {

StopSignals::StopSignals() {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGTERM);
  sigaddset(&signals_, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

int StopSignals::count(std::chrono::milliseconds patience) {
  const timespec timeout{.tv_sec = patience.count() / 1000,
                         .tv_nsec = patience.count() % 1000 * 1'000'000};
  if (sigtimedwait(&signals_, nullptr, &timeout) > 0) ++count_;
  return count_;
}

}  // namespace outrider
