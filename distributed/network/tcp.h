#pragma once

// TCP sockets. None of them blocks, and all are closed on exec. Errors are kUnavailable.

#include <chrono>
#include <optional>
#include <string>

#include "distributed/socket.h"

namespace outrider {

using Deadline = std::chrono::steady_clock::time_point;

struct TcpAddress {
  std::string host;  // a name or a number
  int port = 0;

  std::string text() const;
};

Descriptor tcp_listen(const TcpAddress& address);
TcpAddress local_address(int socket);

// A connection that waits at `listener`, if there is one. Its peer() is the caller's host.
std::optional<Socket> tcp_accept(const Descriptor& listener);

Socket tcp_connect(const TcpAddress& address, Deadline deadline);

// Makes the connection fail once the other host has acknowledged nothing for `timeout`, even while
// neither side sends. Only for connections whose receivers keep up.
void probe_connection(int socket, std::chrono::milliseconds timeout);

// Whether one of poll()'s `events`, or an error, came before the deadline.
bool await_events(int socket, short events, Deadline deadline);

}  // namespace outrider
