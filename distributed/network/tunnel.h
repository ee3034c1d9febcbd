#pragma once

#include <thread>

#include "distributed/network/tls_stream.h"

namespace outrider {

// Extends a local socket to another host: a thread copies both ways between it and a TLS stream.
// So ranks and their supervisor use the same sockets wherever the other end is. When either side
// closes, or the tunnel is destroyed, it passes on what it can without waiting, and closes both.
class Tunnel {
 public:
  Tunnel(Socket local, TlsStream remote);
  Tunnel(const Tunnel&) = delete;
  ~Tunnel();

 private:
  void relay();

  Socket local_;
  TlsStream remote_;
  std::jthread thread_;
};

}  // namespace outrider
