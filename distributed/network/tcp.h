#pragma once

// TCP sockets. None of them blocks, and all are closed on exec. Errors are kUnavailable.

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/address.h"
#include "distributed/socket.h"

namespace outrider {

using Deadline = std::chrono::steady_clock::time_point;

struct TcpAddress {
  std::string host;  // a name or a number; that of IPv6 may stand in brackets
  int port = 0;

  std::string text() const { return address_of(host, port); }
};

struct TcpCaller {
  Descriptor connection;
  std::string host;
};

// The addresses of a host, those of IPv4 first.
std::vector<std::string> numeric_hosts(const std::string& host);

// Listening on "::" takes in IPv4 too.
Descriptor tcp_listen(const TcpAddress& address);
TcpAddress local_address(int socket);

// A connection that waits at `listener`, if there is one. Throws if there is no room for it.
std::optional<TcpCaller> tcp_accept(const Descriptor& listener);

Socket tcp_connect(const TcpAddress& address, Deadline deadline);

// Makes the connection fail once the other host has taken none of what was sent for `timeout`.
void limit_unacknowledged_time(int socket, std::chrono::milliseconds timeout);

// The same, even while neither side sends. Only for connections whose receivers keep up.
void probe_connection(int socket, std::chrono::milliseconds timeout);

// Whether one of poll()'s `events`, or an error, came before the deadline.
bool await_events(int socket, short events, Deadline deadline);

}  // namespace outrider
