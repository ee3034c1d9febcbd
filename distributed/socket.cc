#include "distributed/socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "core/error.h"

namespace outrider {

size_t Socket::checked(ptrdiff_t moved) const {
  if (moved > 0) return moved;
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  fail(ErrorCode::kUnavailable, "lost the connection to ", peer_);
}

size_t Socket::send_some(std::span<const std::byte> bytes) {
  if (bytes.empty()) return 0;
  return checked(::send(descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
}

size_t Socket::receive_some(std::span<std::byte> bytes) {
  if (bytes.empty()) return 0;
  return checked(::recv(descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT));
}

void Socket::await(short event) const {
  pollfd request{.fd = descriptor(), .events = event};
  if (poll(&request, 1, timeout_ ? static_cast<int>(timeout_->count()) : -1) == 0) {
    fail(ErrorCode::kUnavailable, peer_, " has stopped responding");
  }
}

void Socket::send(std::span<const std::byte> bytes) {
  while (!(bytes = bytes.subspan(send_some(bytes))).empty()) await(POLLOUT);
}

void Socket::receive(std::span<std::byte> bytes) {
  while (!(bytes = bytes.subspan(receive_some(bytes))).empty()) await(POLLIN);
}

void Socket::send_message(std::string_view message) {
  const auto size = static_cast<uint32_t>(message.size());
  std::string framed(reinterpret_cast<const char*>(&size), sizeof size);
  framed += message;
  send(std::as_bytes(std::span(framed)));
}

std::string Socket::receive_message() {
  constexpr uint32_t kMaxMessageBytes = 1 << 30;
  uint32_t size = 0;
  receive(std::as_writable_bytes(std::span(&size, 1)));
  ensure(size <= kMaxMessageBytes, peer_, " sent a message of ", size, " bytes");
  std::string message(size, '\0');
  receive(std::as_writable_bytes(std::span(message)));
  return message;
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail(ErrorCode::kResourceExhausted, "cannot open a socket pair: ", std::strerror(errno));
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::vector<Peers> connect_local_ranks(int ranks) {
  std::vector<Peers> all;
  for (int rank = 0; rank < ranks; ++rank) {
    all.push_back({rank, std::vector<Socket>(ranks)});
    for (int other = 0; other < rank; ++other) {
      auto [near, far] = make_socket_pair();
      all[rank].sockets[other] = Socket(std::move(near), concat("rank ", other));
      all[other].sockets[rank] = Socket(std::move(far), concat("rank ", rank));
    }
  }
  return all;
}

}  // namespace outrider
