#pragma once

#include <atomic>
#include <chrono>
#include <csignal>

namespace outrider {

// Counts SIGTERM and SIGINT instead of dying of them. Make it before any other thread, since a
// thread inherits the blocked signals. They stay blocked, so that a late one cannot spoil the exit.
class StopSignals {
 public:
  StopSignals();

  // How many have come, after waiting up to `patience` for another. Any thread may call it.
  int count(std::chrono::milliseconds patience = {});

 private:
  sigset_t signals_{};
  std::atomic<int> count_ = 0;
};

}  // namespace outrider
