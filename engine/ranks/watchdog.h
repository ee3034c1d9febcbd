#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace outrider {

// Decides from the ranks' messages when to give up on them. It is told the time, and does no I/O.
class Watchdog {
 public:
  using Duration = std::chrono::steady_clock::duration;

  struct Silence {
    int rank = 0;
    Duration length{};
  };

  // Until its first message, a rank's process may be reading the program from a slow disk.
  static constexpr std::chrono::minutes kStartLimit{10};
  // In silence limits, from when the last rank was first heard.
  static constexpr int kConnectLimits = 12;

  Watchdog(int ranks, Duration silence_limit, Duration stall_limit)
      : silence_limit_(silence_limit), stall_limit_(stall_limit), ranks_(ranks) {}

  void pass_time(Duration elapsed);

  void hear_heartbeat(int rank, uint64_t work_done);
  void hear_answer(int rank);
  // The ranks have reached each other, and a step may spend this long on their links.
  void hear_connected(Duration link_time);
  void begin_step();
  void end_step() { --open_steps_; }

  // Whether a step is open and no rank has advanced for the stall limit. One that advances is
  // enough, since the others may be waiting for it.
  bool is_stalled() const { return open_steps_ > 0 && now_ - last_progress_ >= stall_limit_; }

  // Whether several ranks have started, and have taken too long to connect.
  bool cannot_connect() const;

  // A rank that has been silent for too long, or for long enough to explain a stall.
  std::optional<Silence> silence() const;

  Duration stall_limit() const { return stall_limit_; }
  Duration connect_limit() const { return kConnectLimits * silence_limit_; }

 private:
  struct Rank {
    Duration last_heard{};
    uint64_t work_done = 0;
    bool has_started = false;
  };

  void hear(int rank);

  Duration silence_limit_;
  Duration stall_limit_;
  Duration now_{};
  Duration last_progress_{};
  Duration last_start_{};
  bool is_connected_ = false;
  int open_steps_ = 0;
  std::vector<Rank> ranks_;
};

}  // namespace outrider
