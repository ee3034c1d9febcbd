#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "distributed/socket.h"

namespace outrider {

// A child process that holds one rank, seen from its parent. Destruction kills it.
class RankProcess {
 public:
  RankProcess(pid_t pid, Socket control) : pid_(pid), control_(std::move(control)) {}
  RankProcess(RankProcess&& other) noexcept
      : pid_(std::exchange(other.pid_, 0)),
        control_(std::move(other.control_)),
        status_(other.status_) {}
  ~RankProcess();

  pid_t pid() const { return pid_; }
  Socket& control() { return control_; }

  // The wait status, if the process has ended or does so within `patience`.
  std::optional<int> wait(std::chrono::milliseconds patience);

 private:
  pid_t pid_;
  Socket control_;
  std::optional<int> status_;
};

// Runs `command` once for each of `peers`, with arguments appended for join_ranks(). Ranks get
// their own process group, so that a terminal's Ctrl-C reaches the parent alone, and die with the
// calling thread. `gpus` holds each rank's GPU, or nothing; ranks may share one.
std::vector<RankProcess> spawn_ranks(const std::vector<std::string>& command,
                                     std::vector<Peers> peers, const std::vector<int>& gpus);

// A rank's connections, seen from inside its process.
struct RankLinks {
  Socket control;
  Peers peers;
};

RankLinks join_ranks(const std::vector<std::string>& arguments);

// "exited with status 1" or "was killed by signal 9 (Killed)".
std::string describe_wait_status(int status);

}  // namespace outrider
