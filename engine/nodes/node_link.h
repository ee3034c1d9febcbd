#pragma once

#include <chrono>
#include <memory>

#include "distributed/network/tunnel.h"

namespace outrider {

// Carries the messages between node 0 and another node. It breaks when the other host has been
// out of reach for `timeout`.
class NodeLink {
 public:
  NodeLink(TlsStream stream, const std::string& peer, std::chrono::milliseconds timeout);

  // A broken link is left for receive() to report, since a last message may explain it.
  void send(std::string_view message);

  // The next message, if one begins to arrive within `patience`. Throws kUnavailable.
  std::optional<std::string> receive(std::chrono::milliseconds patience = {});

 private:
  Socket socket_;
  std::unique_ptr<Tunnel> tunnel_;
};

}  // namespace outrider
