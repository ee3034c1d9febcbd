#pragma once

#include <mutex>
#include <set>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/grpc/byte_service.h"

namespace outrider {

// grpc.health.v1.Health, for the whole server and for outrider.v1.Generation. It starts as
// NOT_SERVING.
class HealthRpcs final : public ByteService {
 public:
  using Report = grpc::health::v1::HealthCheckResponse;

  HealthRpcs();

  void set_serving(bool serving);

 private:
  class Watcher;

  grpc::Status check(const Bytes& query, Report& report);
  grpc::ServerWriteReactor<Report>* watch(const Bytes& query);

  std::mutex mutex_;
  Report::ServingStatus status_ = Report::NOT_SERVING;
  std::set<Watcher*> watchers_;
};

}  // namespace outrider
