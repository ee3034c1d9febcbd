#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace outrider {

// "269.1 MB"
std::string format_bytes(int64_t bytes);

// Shows one transfer: as a bar if standard error is a terminal, else as a log line now and then.
class Progress {
 public:
  struct Transfer {
    std::string name;
    int64_t first_byte = 0;
    int64_t total_bytes = 0;
    bool allow_bar = true;
  };

  explicit Progress(Transfer transfer);
  Progress(const Progress&) = delete;
  ~Progress();

  void update(int64_t done_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  Transfer transfer_;
  bool as_bar_;
  bool bar_drawn_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace outrider
