#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "distributed/socket.h"

struct ssl_st;

namespace outrider {

// TLS 1.3 between two holders of one secret, which serves as the pre-shared key. The handshake
// proves to each side that the other has it; there are no certificates. No call blocks. A broken
// connection throws kUnavailable, and a failed proof kInvalidArgument. The process must ignore
// SIGPIPE.
class TlsStream {
 public:
  enum class Role : uint8_t { kCaller, kListener };

  TlsStream(Socket connection, Role role, std::string_view secret);

  int descriptor() const { return connection_.descriptor(); }
  const std::string& peer() const { return connection_.peer(); }

  // Takes the handshake as far as it goes for now, and tells whether it is complete.
  bool shake_hands();

  // As Socket's, once the handshake is complete. After a 0, offer the same bytes again.
  size_t send_some(std::span<const std::byte> bytes);
  size_t receive_some(std::span<std::byte> bytes);

  // The poll() event for which the last call stopped.
  short awaited_event() const;

 private:
  size_t checked(int result) const;

  Socket connection_;
  std::unique_ptr<std::string> key_;  // OpenSSL holds its address
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace outrider
