#include "server/commands/client.h"

#include <grpc/support/log.h>
#include <grpcpp/channel.h>

#include <chrono>
#include <iomanip>

#include "core/error.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "outrider/v1/generation.grpc.pb.h"
#include "server/commands/terminal.h"

namespace outrider {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kHealthTimeout(5);

// Times a stream as its client sees it.
class Stopwatch {
 public:
  void count(int tokens) {
    last_ = Clock::now() - start_;
    if (first_tokens_ > 0) {
      later_tokens_ += tokens;
    } else {
      first_tokens_ = tokens;
      first_ = last_;
    }
  }

  void report(std::ostream& out) const {
    out << "first token after " << std::setprecision(0) << first_.count() * 1000 << " ms";
    if (later_tokens_ > 0) {
      out << ", then " << std::setprecision(1) << later_tokens_ / (last_ - first_).count()
          << " tokens/s";
    }
    out << '\n';
  }

 private:
  Clock::time_point start_ = Clock::now();
  std::chrono::duration<double> first_{};
  std::chrono::duration<double> last_{};
  int first_tokens_ = 0;
  int later_tokens_ = 0;
};

void report_acceptance(const v1::Usage& usage, std::ostream& out) {
  if (usage.draft_tokens() == 0) {
    out << "no drafts\n";
    return;
  }
  out << usage.accepted_tokens() << " of " << usage.draft_tokens() << " drafts accepted ("
      << std::setprecision(0) << 100.0 * usage.accepted_tokens() / usage.draft_tokens() << "%), "
      << std::setprecision(2) << 1.0 * usage.completion_tokens() / usage.steps()
      << " tokens per step\n";
}

namespace health = grpc::health::v1;

grpc::Status ask_health(const std::shared_ptr<grpc::Channel>& channel,
                        health::HealthCheckResponse& response) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kHealthTimeout);
  return health::Health::NewStub(channel)->Check(&context, {}, &response);
}

// A container's health check cannot know whether TLS is on. TLS is tried first, because a TLS port
// logs an error for each try in plain text.
grpc::Status ask_health_either_way(const Endpoint& endpoint,
                                   health::HealthCheckResponse& response) {
  gpr_set_log_function([](gpr_log_func_args* /*failed_handshake*/) {});
  grpc::Status status = ask_health(connect_unverified(endpoint.address), response);
  if (status.ok() || status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED) return status;
  return ask_health(connect_to(endpoint), response);
}

}  // namespace

void generate(const Endpoint& endpoint, const v1::GenerateRequest& request, std::ostream& reply,
              std::ostream& report) {
  const auto stub = v1::Generation::NewStub(connect_to(endpoint));
  grpc::ClientContext context;
  authorize(context, endpoint);
  Stopwatch stopwatch;
  const auto stream = stub->Generate(&context, request);
  v1::GenerateResponse last;
  bool has_begun = false;
  bool was_reasoning = false;
  while (stream->Read(&last)) {
    stopwatch.count(last.token_ids_size());
    report << printable(last.reasoning()) << std::flush;
    was_reasoning |= !last.reasoning().empty();
    if (!last.text().empty() && std::exchange(was_reasoning, false)) report << "\n\n" << std::flush;
    reply << printable(last.text()) << std::flush;
    has_begun = true;
  }
  if (has_begun) reply << '\n' << std::flush;
  require_ok(stream->Finish(), endpoint);

  const bool stopped = last.finish_reason() == v1::FINISH_REASON_STOP;
  report << std::fixed << '\n'
         << last.usage().completion_tokens() << " tokens, ended by "
         << (stopped ? "a stop" : "the length limit") << ", seed " << last.seed() << '\n';
  stopwatch.report(report);
  report_acceptance(last.usage(), report);
}

void require_ready(const Endpoint& endpoint) {
  health::HealthCheckResponse response;
  require_ok(endpoint.uses_tls() ? ask_health(connect_to(endpoint), response)
                                 : ask_health_either_way(endpoint, response),
             endpoint);
  if (response.status() != health::HealthCheckResponse::SERVING) {
    fail(ErrorCode::kUnavailable, endpoint.address, " is not ready: it is starting or stopping");
  }
}

}  // namespace outrider
