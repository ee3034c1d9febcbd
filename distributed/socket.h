#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/descriptor.h"

namespace outrider {

// One end of a byte stream to another process. `peer` names that process in errors, which are
// kUnavailable. One thread may send while another receives.
class Socket {
 public:
  Socket() = default;
  Socket(Descriptor descriptor, std::string peer)
      : descriptor_(std::move(descriptor)), peer_(std::move(peer)) {}

  int descriptor() const { return descriptor_.number(); }
  const std::string& peer() const { return peer_; }

  // These two move what they can without blocking, and return how many bytes that was.
  size_t send_some(std::span<const std::byte> bytes);
  size_t receive_some(std::span<std::byte> bytes);

  // These two block until all is moved, or throw once the peer has stalled for the timeout.
  void send(std::span<const std::byte> bytes);
  void receive(std::span<std::byte> bytes);
  // The same for bytes that travel with their length.
  void send_message(std::string_view message);
  std::string receive_message();
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

 private:
  size_t checked(ptrdiff_t moved) const;
  void await(short event) const;

  Descriptor descriptor_;
  std::string peer_;
  std::optional<std::chrono::milliseconds> timeout_;
};

// Two connected descriptors, both closed on exec.
std::pair<Descriptor, Descriptor> make_socket_pair();

// One rank's sockets to all ranks, by rank. Its own entry is unconnected.
struct Peers {
  int rank = 0;
  std::vector<Socket> sockets = std::vector<Socket>(1);

  int size() const { return static_cast<int>(sockets.size()); }
};

// Connects every pair of ranks on this host.
std::vector<Peers> connect_local_ranks(int ranks);

}  // namespace outrider
