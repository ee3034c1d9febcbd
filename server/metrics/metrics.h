#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "engine/engine.h"

namespace outrider {

struct MetricSeries;

// What Prometheus scrapes. docs/monitoring.md lists the series. Any thread may call it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Called once, before the first request reaches the engine, which must outlive every render().
  void attach(const std::string& model_name, const EngineConfig& config, const Engine& engine);
  void set_ready(bool ready);

  void observe_step(const StepReport& step);
  // For a request that never reached the engine. RequestMeter counts those of the request path.
  void count_refusal(ErrorCode cause);

  // In Prometheus's text format. Until attach() it holds outrider:ready alone.
  std::string render() const;

 private:
  friend class RequestMeter;

  const std::unique_ptr<MetricSeries> series_;
  mutable std::mutex mutex_;  // guards the two below; recording does not take it
  std::string model_name_;
  const Engine* engine_ = nullptr;
};

}  // namespace outrider
