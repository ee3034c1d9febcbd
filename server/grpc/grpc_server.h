#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <string>

#include "server/access/access.h"
#include "server/request/request_service.h"

namespace outrider {

// Serves outrider.v1.Generation, health and reflection. Destruction cancels the calls that remain.
class GrpcServer {
 public:
  // Listens at once, or throws. Port 0 picks a free one. Health and reflection need no API key.
  // Connections past the limit wait to be accepted.
  GrpcServer(RequestService& service, const std::string& host, int port, const Access& access = {},
             int max_connections = std::numeric_limits<int>::max());
  ~GrpcServer();

  int port() const { return port_; }

  // What the health service reports; false at first.
  void set_serving(bool serving);

  // The bodies that are arriving over HTTP leave gRPC that much less room. Any thread may call it.
  void count_http_bytes(ptrdiff_t change);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
  int port_ = 0;
};

}  // namespace outrider
