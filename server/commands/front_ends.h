#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/access/access.h"
#include "server/config/config.h"
#include "server/grpc/grpc_server.h"
#include "server/http/routes.h"
#include "server/http/transport/listener.h"

namespace outrider {

// The API key, from the config or the environment, and the TLS files, checked.
Access read_access(const Config& config);

// A server's ports. Destruction ends the calls that remain.
class FrontEnds {
 public:
  // Listens at once and logs where, or throws.
  FrontEnds(RequestService& service, const Config& config);

  // For gRPC's health service. HTTP asks the request path each time.
  void set_serving(bool serving) { grpc_->set_serving(serving); }

  // Logs commands and addresses to try. `program` is the path that this program was started as.
  void log_suggestions(const ServedModel& model, const std::string& program) const;

 private:
  void listen_for_http(Metrics& metrics);
  std::string http_url(std::string_view host) const;

  const Config& config_;
  Access access_;
  int max_descriptors_;
  std::unique_ptr<GrpcServer> grpc_;
  HttpRoutes routes_;
  std::optional<HttpListener> http_;
};

}  // namespace outrider
