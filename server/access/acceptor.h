#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "core/descriptor.h"

namespace outrider {

struct AcceptorOptions {
  std::string protocol;  // for the log
  // Takes a connection that does not block. If it throws, later connections wait a moment.
  std::function<void(Descriptor)> take;
  // If set, it is asked first, and throws the reason for which connections have to wait.
  std::function<void()> check_room;
};

// Accepts a port's connections on a thread of its own. While there is no room for another, be it
// for want of a descriptor, callers wait in the kernel's backlog.
class Acceptor {
 public:
  // All of `listeners` are on one port.
  Acceptor(std::vector<Descriptor> listeners, AcceptorOptions options);

  int port() const;

 private:
  void accept_some();
  void pause(const std::exception& reason);

  std::vector<Descriptor> listeners_;
  AcceptorOptions options_;
  std::chrono::steady_clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace outrider
