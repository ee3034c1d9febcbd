#pragma once

#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "core/error.h"
#include "server/access/tls_identity.h"
#include "server/http/transport/handler.h"
#include "server/request/limits.h"

namespace outrider {

// docs/limits.md lists these for users.
struct HttpLimits {
  uint32_t head_bytes = 32 << 10;
  size_t body_bytes = kMaxMessageBytes;
  size_t arriving_body_bytes = kMaxArrivingHttpBytes;  // of all connections together
  int connections = std::numeric_limits<int>::max();   // more wait in the kernel's backlog
  // For a request's head, for its body, and for a client to take more of a response. It is above
  // the 60 s for which load balancers keep an idle connection, so that they close it first.
  std::chrono::milliseconds patience = std::chrono::seconds(75);
};

struct HttpOptions {
  std::string host;
  int port = 0;  // 0 picks a free one
  std::optional<TlsIdentity> tls;
  HttpLimits limits;
  std::function<void(int status)> on_response;  // optional; called as each response begins
  // Optional; called on any thread as the bodies that are still arriving grow or go.
  std::function<void(ptrdiff_t change)> on_arriving_bytes;
};

// Serves HTTP/1.1 on a few threads of its own. Destruction closes the connections that remain.
class HttpListener {
 public:
  // Listens at once, or throws. The handler must outlive it.
  HttpListener(HttpHandler& handler, const HttpOptions& options);
  ~HttpListener();

  int port() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace outrider
