#pragma once

#include <mutex>
#include <set>

#include "grpc/health/v1/health.grpc.pb.h"

namespace outrider {

// grpc.health.v1.Health, for the whole server and for outrider.v1.Generation. It starts as
// NOT_SERVING.
class HealthRpcs final : public grpc::health::v1::Health::CallbackService {
 public:
  using Query = grpc::health::v1::HealthCheckRequest;
  using Report = grpc::health::v1::HealthCheckResponse;

  void set_serving(bool serving);

  grpc::ServerUnaryReactor* Check(grpc::CallbackServerContext* context, const Query* query,
                                  Report* report) override;
  grpc::ServerWriteReactor<Report>* Watch(grpc::CallbackServerContext* context,
                                          const Query* query) override;

 private:
  class Watcher;

  std::mutex mutex_;
  Report::ServingStatus status_ = Report::NOT_SERVING;
  std::set<Watcher*> watchers_;
};

}  // namespace outrider
