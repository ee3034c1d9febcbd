#pragma once

// How a connection between hosts opens: the TLS handshake, then the caller names the link that it
// is for, then the gate confirms with one byte.

#include <functional>
#include <list>

#include "core/error.h"
#include "distributed/network/tcp.h"
#include "distributed/network/tls_stream.h"

namespace outrider {

// Two numbers that mean something to the caller and the gate's owner.
struct LinkName {
  int32_t from = 0;
  int32_t to = 0;

  bool operator==(const LinkName&) const = default;
  bool operator<(const LinkName& other) const {
    return std::pair(from, to) < std::pair(other.from, other.to);
  }
};

struct OpenedLink {
  LinkName name;
  TlsStream stream;
};

// A port that lets in only callers who have the secret. All callers advance together, so none can
// hold up another, and each has a limited time.
class Gate {
 public:
  // The most that may be opening at once. One more displaces the oldest.
  static constexpr size_t kMaxCallers = 128;

  Gate(const TcpAddress& address, std::string secret, std::function<void(const Error&)> on_refusal);

  TcpAddress address() const { return local_address(listener_.number()); }

  // Waits up to `patience` for any caller to advance, and returns the links that have opened.
  std::vector<OpenedLink> admit(std::chrono::milliseconds patience);

 private:
  struct Caller {
    OpenedLink link;
    Deadline deadline;
    size_t name_bytes = 0;

    bool advance();
  };

  void await_callers(std::chrono::milliseconds patience) const;

  Descriptor listener_;
  std::string secret_;
  std::function<void(const Error&)> on_refusal_;
  std::list<Caller> callers_;  // oldest first
};

// Opens a link through the gate at `address`. Throws kInvalidArgument if that has another secret,
// and kUnavailable where trying again may help.
TlsStream call_gate(const TcpAddress& address, std::string_view secret, LinkName name);

}  // namespace outrider
