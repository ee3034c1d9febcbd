#include "distributed/network/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/error.h"

namespace outrider {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

TcpAddress in_numbers(const void* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(static_cast<const sockaddr*>(address), size, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

using Candidates = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

[[noreturn]] void fail_to(std::string_view verb, const TcpAddress& address, const char* cause) {
  fail(ErrorCode::kUnavailable, "cannot ", verb, ' ', address.text(), ": ", cause);
}

Candidates look_up(const TcpAddress& address, std::string_view verb) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  std::string host = address.host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const int status =
      getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (status != 0) fail_to(verb, address, gai_strerror(status));
  return {found, freeaddrinfo};
}

// A socket for the first of the host's addresses on which `attempt` returns 0 and not an errno.
template <class Attempt>
Descriptor open_first(const TcpAddress& address, std::string_view verb, const Attempt& attempt) {
  const Candidates found = look_up(address, verb);
  int cause = 0;
  for (const addrinfo* other = found.get(); other != nullptr; other = other->ai_next) {
    Descriptor opened(socket(other->ai_family, SOCK_STREAM | kSocketFlags, 0));
    cause = opened.number() < 0 ? errno : attempt(opened.number(), *other);
    if (cause == 0) return opened;
  }
  fail_to(verb, address, std::strerror(cause));
}

// Steps and streamed replies are small messages, and none may be held back.
Descriptor without_delay(Descriptor connection) {
  set_option(connection.number(), IPPROTO_TCP, TCP_NODELAY, 1);
  return connection;
}

}  // namespace

Descriptor tcp_listen(const TcpAddress& address) {
  return open_first(address, "listen on", [](int socket, const addrinfo& own) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (own.ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    const bool listens =
        bind(socket, own.ai_addr, own.ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0;
    return listens ? 0 : errno;
  });
}

std::vector<std::string> numeric_hosts(const std::string& host) {
  const Candidates found = look_up({host}, "look up");
  std::vector<std::string> hosts;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* other = found.get(); other != nullptr; other = other->ai_next) {
      if (other->ai_family == family)
        hosts.push_back(in_numbers(other->ai_addr, other->ai_addrlen).host);
    }
  }
  return hosts;
}

TcpAddress local_address(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return in_numbers(&address, size);
}

std::optional<TcpCaller> tcp_accept(const Descriptor& listener) {
  sockaddr_storage caller{};
  socklen_t size = sizeof caller;
  const int connection =
      accept4(listener.number(), reinterpret_cast<sockaddr*>(&caller), &size, kSocketFlags);
  if (connection >= 0) {
    return TcpCaller{without_delay(Descriptor(connection)), in_numbers(&caller, size).host};
  }
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
    fail(ErrorCode::kUnavailable, std::strerror(errno), ", so no connection can be accepted");
  }
  return std::nullopt;
}

Socket tcp_connect(const TcpAddress& address, Deadline deadline) {
  Descriptor connection = open_first(address, "reach", [&](int socket, const addrinfo& other) {
    if (connect(socket, other.ai_addr, other.ai_addrlen) != 0 && errno != EINPROGRESS) return errno;
    if (!await_events(socket, POLLOUT, deadline)) return ETIMEDOUT;
    int cause = 0;
    socklen_t size = sizeof cause;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &cause, &size);
    return cause;
  });
  return {without_delay(std::move(connection)), address.text()};
}

void limit_unacknowledged_time(int socket, std::chrono::milliseconds timeout) {
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(timeout.count()));
}

void probe_connection(int socket, std::chrono::milliseconds timeout) {
  constexpr int kProbeSeconds = 1;
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  limit_unacknowledged_time(socket, timeout);
}

bool await_events(int socket, short events, Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
  pollfd request{.fd = socket, .events = events};
  return poll(&request, 1, static_cast<int>(std::max<int64_t>(0, left.count()))) > 0;
}

}  // namespace outrider
