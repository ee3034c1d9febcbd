#pragma once

#include <memory>
#include <span>
#include <vector>

#include "outrider/v1/generation.pb.h"
#include "server/commands/bench/summary.h"
#include "server/commands/endpoint.h"

namespace outrider {

// One connection to the server under test. gRPC's own few threads serve all its streams.
class LoadClient {
 public:
  explicit LoadClient(Endpoint endpoint);

  v1::GetServerInfoResponse server_info() const;

  // Sends the requests in order, keeping `concurrency` of them open. If one fails, cancels the
  // others and throws.
  std::vector<Trace> run(std::span<const v1::GenerateRequest> requests, int concurrency) const;

 private:
  Endpoint endpoint_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace outrider
