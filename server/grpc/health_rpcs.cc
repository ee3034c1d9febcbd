#include "server/grpc/health_rpcs.h"

#include "server/grpc/stream_writer.h"

namespace outrider {
namespace {

bool is_known(const HealthRpcs::Query& query) {
  return query.service().empty() || query.service() == "outrider.v1.Generation";
}

}  // namespace

class HealthRpcs::Watcher final : public StreamWriter<Report> {
 public:
  explicit Watcher(HealthRpcs& health)
      : StreamWriter([](Report&, Report&) { return false; }), health_(health) {}

  ~Watcher() override {
    const std::lock_guard lock(health_.mutex_);
    health_.watchers_.erase(this);
  }

  void tell(Report::ServingStatus status) {
    Report report;
    report.set_status(status);
    write(std::move(report));
  }

 private:
  HealthRpcs& health_;
};

void HealthRpcs::set_serving(bool serving) {
  const std::lock_guard lock(mutex_);
  const Report::ServingStatus status = serving ? Report::SERVING : Report::NOT_SERVING;
  if (status == status_) return;
  status_ = status;
  for (Watcher* watcher : watchers_) watcher->tell(status);
}

grpc::ServerUnaryReactor* HealthRpcs::Check(grpc::CallbackServerContext* context,
                                            const Query* query, Report* report) {
  {
    const std::lock_guard lock(mutex_);
    report->set_status(status_);
  }
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(is_known(*query) ? grpc::Status::OK
                                   : grpc::Status(grpc::StatusCode::NOT_FOUND, "unknown service"));
  return reactor;
}

grpc::ServerWriteReactor<HealthRpcs::Report>* HealthRpcs::Watch(
    grpc::CallbackServerContext* /*context*/, const Query* query) {
  auto* watcher = new Watcher(*this);
  const std::lock_guard lock(mutex_);
  if (is_known(*query)) watchers_.insert(watcher);
  watcher->tell(is_known(*query) ? status_ : Report::SERVICE_UNKNOWN);
  return watcher;
}

}  // namespace outrider
