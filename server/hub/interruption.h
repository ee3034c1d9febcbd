#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "core/error.h"

namespace outrider {

// Lets the caller of a long download end it.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> requested) : requested_(std::move(requested)) {}

  // Throws kUnavailable once the caller has asked.
  void check() const {
    if (requested_ && requested_()) fail(ErrorCode::kUnavailable, "the download was interrupted");
  }

  void sleep(std::chrono::milliseconds duration) const {
    constexpr std::chrono::milliseconds kSlice(50);
    for (; duration.count() > 0; duration -= kSlice) {
      check();
      std::this_thread::sleep_for(std::min(duration, kSlice));
    }
  }

 private:
  std::function<bool()> requested_;
};

}  // namespace outrider
