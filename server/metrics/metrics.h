#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "engine/engine.h"

namespace outrider {

struct MetricSeries;

struct MetricsOptions {
  std::string prefix = "outrider";  // of every name, before a colon
  bool log_requests = false;
};

// What Prometheus scrapes. docs/monitoring.md lists the series. Any thread may call it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Before any other thread uses it.
  void configure(MetricsOptions options);
  // Called once, before the first request reaches the engine, which must outlive every render().
  void attach(const std::string& model_name, const EngineConfig& config, const Engine& engine);
  void set_ready(bool ready);

  void observe_step(const StepReport& step);
  // For a request that never reached the engine. RequestMeter counts those of the request path.
  // Refusals are logged too: each with `log_requests`, and otherwise at most one a second.
  void count_refusal(ErrorCode cause, std::string_view request_id = "");
  void count_http_response(int status);

  // In Prometheus's text format. Until attach() it holds only the series without a model's name.
  std::string render() const;

 private:
  friend class RequestMeter;

  const std::unique_ptr<MetricSeries> series_;
  MetricsOptions options_;
  std::atomic<int64_t> last_logged_refusal_s_ = -1;
  std::atomic<int64_t> unlogged_refusals_ = 0;
  mutable std::mutex mutex_;  // guards the two below; recording does not take it
  std::string model_name_;
  const Engine* engine_ = nullptr;
};

}  // namespace outrider
