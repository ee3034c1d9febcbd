#include "server/grpc/health_rpcs.h"

#include "server/grpc/request_parser.h"
#include "server/grpc/status.h"
#include "server/grpc/stream_writer.h"

namespace outrider {
namespace {

bool names_our_service(const grpc::ByteBuffer& bytes) {
  const auto query = parse_request<grpc::health::v1::HealthCheckRequest>(bytes);
  return query.service().empty() || query.service() == "outrider.v1.Generation";
}

}  // namespace

class HealthRpcs::Watcher final : public StreamWriter<Report> {
 public:
  explicit Watcher(HealthRpcs& health) : health_(health) {}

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

HealthRpcs::HealthRpcs() : ByteService(grpc::health::v1::Health::service_full_name()) {
  add_unary<Report>("Check", [this](Context* context, const Bytes* query, Report* report) {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(check(*query, *report));
    return reactor;
  });
  add_stream<Report>("Watch", [this](Context*, const Bytes* query) { return watch(*query); });
}

void HealthRpcs::set_serving(bool serving) {
  const std::lock_guard lock(mutex_);
  const Report::ServingStatus status = serving ? Report::SERVING : Report::NOT_SERVING;
  if (status == status_) return;
  status_ = status;
  for (Watcher* watcher : watchers_) watcher->tell(status);
}

grpc::Status HealthRpcs::check(const Bytes& query, Report& report) {
  try {
    if (!names_our_service(query)) return {grpc::StatusCode::NOT_FOUND, "unknown service"};
  } catch (const std::exception& cause) {
    return status_of(cause);
  }
  const std::lock_guard lock(mutex_);
  report.set_status(status_);
  return grpc::Status::OK;
}

grpc::ServerWriteReactor<HealthRpcs::Report>* HealthRpcs::watch(const Bytes& query) {
  bool is_known = false;
  try {
    is_known = names_our_service(query);
  } catch (const std::exception& cause) {
    return new RefusedStream<Report>(status_of(cause));
  }
  auto* watcher = new Watcher(*this);
  const std::lock_guard lock(mutex_);
  if (is_known) watchers_.insert(watcher);
  watcher->tell(is_known ? status_ : Report::SERVICE_UNKNOWN);
  return watcher;
}

}  // namespace outrider
