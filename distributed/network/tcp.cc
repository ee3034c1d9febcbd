#include "distributed/network/tcp.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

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

TcpAddress in_numbers(const sockaddr_storage& address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), size, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

// A socket for the first of the host's addresses on which `attempt` returns 0 and not an errno.
template <class Attempt>
Descriptor open_first(const TcpAddress& address, std::string_view verb, const Attempt& attempt) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> candidates(found, freeaddrinfo);
  int cause = 0;
  for (const addrinfo* candidate = found; candidate != nullptr; candidate = candidate->ai_next) {
    Descriptor opened(socket(candidate->ai_family, SOCK_STREAM | kSocketFlags, 0));
    cause = opened.number() < 0 ? errno : attempt(opened.number(), *candidate);
    if (cause == 0) return opened;
  }
  fail(ErrorCode::kUnavailable, "cannot ", verb, ' ', address.text(), ": ",
       status != 0 ? gai_strerror(status) : std::strerror(cause));
}

// Steps wait for small messages, so none may be held back.
Socket without_delay(Descriptor connection, std::string peer) {
  set_option(connection.number(), IPPROTO_TCP, TCP_NODELAY, 1);
  return {std::move(connection), std::move(peer)};
}

}  // namespace

std::string TcpAddress::text() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? concat('[', host, "]:", port) : concat(host, ':', port);
}

Descriptor tcp_listen(const TcpAddress& address) {
  return open_first(address, "listen on", [](int socket, const addrinfo& own) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    const bool listens =
        bind(socket, own.ai_addr, own.ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0;
    return listens ? 0 : errno;
  });
}

TcpAddress local_address(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return in_numbers(address, size);
}

std::optional<Socket> tcp_accept(const Descriptor& listener) {
  sockaddr_storage caller{};
  socklen_t size = sizeof caller;
  const int connection =
      accept4(listener.number(), reinterpret_cast<sockaddr*>(&caller), &size, kSocketFlags);
  if (connection >= 0) return without_delay(Descriptor(connection), in_numbers(caller, size).host);
  if (errno == EMFILE || errno == ENFILE) {
    fail(ErrorCode::kUnavailable, "cannot accept a connection: ", std::strerror(errno));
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
  return without_delay(std::move(connection), address.text());
}

void probe_connection(int socket, std::chrono::milliseconds timeout) {
  constexpr int kProbeSeconds = 1;
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(timeout.count()));
}

bool await_events(int socket, short events, Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
  pollfd request{.fd = socket, .events = events};
  return poll(&request, 1, static_cast<int>(std::max<int64_t>(0, left.count()))) > 0;
}

}  // namespace outrider
