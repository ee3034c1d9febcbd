#include <grpcpp/channel.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "core/error.h"
#include "outrider/v1/generation.grpc.pb.h"
#include "server/commands/bench/load_client.h"

namespace outrider {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kInfoTimeout(5);

// What the calls of a run share with the thread that starts them.
class Progress {
 public:
  double elapsed_s() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  void end_call(int number, const grpc::Status& status) {
    const std::scoped_lock lock(mutex_);
    ++ended_;
    if (status_.ok() && !status.ok()) {
      status_ = {status.error_code(), concat("request ", number, ": ", status.error_message())};
    }
    changed_.notify_one();  // under the lock, since the waiter may destroy this
  }

  // Returns early, with the first failure, if there is one.
  grpc::Status wait_for_successes(int64_t calls) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ >= calls || !status_.ok(); });
    return status_;
  }

  // Returns early if a call fails.
  void wait_until(double due_s) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, start_ + std::chrono::duration<double>(due_s),
                        [&] { return !status_.ok(); });
  }

  void wait_for_ends(int64_t calls) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ >= calls; });
  }

 private:
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::condition_variable changed_;
  int ended_ = 0;
  grpc::Status status_;
};

// Fills in one trace. It must live until it has told `progress` of its end.
class Call final : public grpc::ClientReadReactor<v1::GenerateResponse> {
 public:
  Call(int number, Progress& progress, Trace& trace)
      : number_(number), progress_(progress), trace_(trace) {}

  void start(v1::Generation::Stub& stub, const Endpoint& endpoint,
             const v1::GenerateRequest& request) {
    authorize(context_, endpoint);
    trace_.sent_s = progress_.elapsed_s();
    stub.async()->Generate(&context_, &request, this);
    StartRead(&response_);
    StartCall();
  }

  void cancel() { context_.TryCancel(); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return;
    const auto& ids = response_.token_ids();
    if (!ids.empty()) trace_.arrivals.push_back({progress_.elapsed_s(), ids.size()});
    trace_.token_ids.insert(trace_.token_ids.end(), ids.begin(), ids.end());
    trace_.prompt_tokens = response_.usage().prompt_tokens();  // the last message's stand
    trace_.cached_tokens = response_.usage().cached_tokens();
    trace_.steps = response_.usage().steps();
    StartRead(&response_);
  }

  void OnDone(const grpc::Status& status) override {
    const bool is_empty = status.ok() && trace_.arrivals.empty();
    progress_.end_call(number_,
                       is_empty ? grpc::Status(grpc::INTERNAL, "the reply has no tokens") : status);
  }

  int number_;
  Progress& progress_;
  Trace& trace_;
  grpc::ClientContext context_;
  v1::GenerateResponse response_;
};

std::string describe(const v1::GetServerInfoResponse& server) {
  const v1::SpeculativeConfig& speculation = server.speculative_config();
  const int drafts = speculation.num_speculative_tokens();
  return concat(server.model(), " on ", server.device_name(), ", ",
                drafts == 0 ? "without speculation"
                            : concat(speculation.method(), " with up to ", drafts, " drafts, ",
                                     speculation.verification(), " verification"));
}

class GrpcClient final : public LoadClient {
 public:
  explicit GrpcClient(Endpoint endpoint)
      : endpoint_(std::move(endpoint)), channel_(connect_to(endpoint_)) {}

  ServerFacts facts() const override {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kInfoTimeout);
    authorize(context, endpoint_);
    v1::GetServerInfoResponse info;
    require_ok(v1::Generation::Stub(channel_).GetServerInfo(&context, {}, &info), endpoint_);
    return {.description = describe(info),
            .model = info.model(),
            .device_name = info.device_name(),
            .method = info.speculative_config().method(),
            .max_drafts = info.speculative_config().num_speculative_tokens(),
            .max_model_len = info.limits().max_model_len(),
            .vocab_size = info.vocab_size()};
  }

  std::vector<Trace> run(std::span<const v1::GenerateRequest> requests,
                         const Pace& pace) const override {
    v1::Generation::Stub stub(channel_);
    std::vector<Trace> traces(requests.size());
    Progress progress;
    std::deque<Call> calls;
    for (int i = 0; i < std::ssize(requests); ++i) {
      if (!pace.due_s.empty()) progress.wait_until(pace.due_s[i]);
      if (!progress.wait_for_successes(i + 1 - pace.concurrency).ok()) break;
      calls.emplace_back(i + 1, progress, traces[i]).start(stub, endpoint_, requests[i]);
    }
    const grpc::Status status = progress.wait_for_successes(std::ssize(calls));
    if (!status.ok()) {
      for (Call& call : calls) call.cancel();
      progress.wait_for_ends(std::ssize(calls));
    }
    require_ok(status, endpoint_);
    return traces;
  }

 private:
  Endpoint endpoint_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

std::unique_ptr<LoadClient> make_grpc_client(const Endpoint& endpoint) {
  return std::make_unique<GrpcClient>(endpoint);
}

}  // namespace outrider
