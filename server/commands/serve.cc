#include "server/commands/serve.h"

#include <spdlog/spdlog.h>

#include <filesystem>
#include <future>

#include "server/commands/fingerprint.h"
#include "server/commands/front_ends.h"
#include "server/commands/preparation.h"
#include "server/commands/stop_signals.h"
#include "server/request/request_service.h"

namespace outrider {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kPollInterval(50);
// For the last status of each aborted stream to reach a client that still reads.
constexpr std::chrono::milliseconds kAbortGrace(1000);

// Before the ports open.
RequestService& metered(RequestService& service, const Config& config) {
  service.metrics().configure(
      {.prefix = config.metrics_prefix, .log_requests = config.enable_log_requests});
  return service;
}

// One run of the server: listen, load, serve, drain.
class Server {
 public:
  explicit Server(const Config& config)
      : config_(config), front_ends_(metered(service_, config), config) {}

  void run(const std::string& program) {
    try {
      load();
    } catch (const Error&) {
      if (signals_.count() == 0) throw;
    }
    if (signals_.count() == 0) become_ready(program);
    while (signals_.count() == 0 && !has_failed()) signals_.count(kPollInterval);
    stop();
    if (has_failed()) throw Error(failure_.get());
    spdlog::info("stopped");
  }

 private:
  void load() {
    const auto interrupted = [this] { return signals_.count() > 0; };
    Preparation prepared = prepare(config_, GpuPolicy::kMustExist, interrupted);
    log_preparation(prepared);
    prepared.model.fingerprint = fingerprint_of(prepared.model.config);
    const Clock::time_point prepared_at = Clock::now();
    spdlog::info("found and checked the models in {:.1f} s; starting the ranks",
                 Seconds(prepared_at - started_).count());
    std::unique_ptr<Engine> engine = prepared.stamps->guard([&] {
      return start_engine(
          prepared.model.config,
          {.rank_command = {executable_, "rank"},
           .interrupted = interrupted,
           .on_failure = [this](const Error& error) { failure_report_.set_value(error); },
           .on_step = [this](const StepReport& step) { service_.metrics().observe_step(step); },
           .cluster = config_.engine.cluster,
           .default_sampling = prepared.model.defaults.sampling});
    });
    const EngineInfo info = engine->info();
    spdlog::info(
        "loaded on {}, with a KV pool of {} tokens{}{}, in {:.1f} s", info.device_name,
        info.kv_cache_tokens,
        info.recurrent_states > 0 ? concat(" and ", info.recurrent_states, " recurrent states")
                                  : "",
        info.sliding_cache_tokens > 0 ? concat(" and a sliding pool of ", info.sliding_cache_tokens)
                                      : "",
        Seconds(Clock::now() - prepared_at).count());
    service_.open(std::move(prepared.model), std::move(engine), {executable_, "rank"});
  }

  void become_ready(const std::string& program) {
    front_ends_.set_serving(true);
    spdlog::info("ready after {:.1f} s", Seconds(Clock::now() - started_).count());
    front_ends_.log_suggestions(service_.model(), program);
  }

  void stop() {
    const auto reason = [this] {
      return has_failed() ? failure_.get()
                          : Error(ErrorCode::kUnavailable, "the server is stopping");
    };
    service_.close(reason().what());
    front_ends_.set_serving(false);
    if (!has_failed() && drain()) return;
    service_.abort_all(reason());
    service_.wait_until_idle(kAbortGrace);
  }

  // Whether the open requests finished in time.
  bool drain() {
    const Seconds timeout(config_.shutdown_timeout_seconds);
    spdlog::info("stopping; open requests have {} s, or until a second signal", timeout.count());
    const auto deadline = Clock::now() + timeout;
    while (!service_.wait_until_idle(kPollInterval)) {
      if (Clock::now() >= deadline || signals_.count() > 1 || has_failed()) {
        spdlog::warn("ending the requests that are still open");
        return false;
      }
    }
    return true;
  }

  bool has_failed() const { return failure_.wait_for(Seconds(0)) == std::future_status::ready; }

  const Config& config_;
  const Clock::time_point started_ = Clock::now();
  const std::string executable_ = std::filesystem::read_symlink("/proc/self/exe");
  StopSignals signals_;  // before the members that start threads
  std::promise<Error> failure_report_;
  std::shared_future<Error> failure_ = failure_report_.get_future();
  RequestService service_;
  FrontEnds front_ends_;
};

}  // namespace

void serve(const Config& config, const std::string& program) {
  std::signal(SIGPIPE, SIG_IGN);  // a closed log pipe is no reason to drop requests
  Server(config).run(program);
}

}  // namespace outrider
