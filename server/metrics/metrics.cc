#include "server/metrics/metrics.h"

#include <prometheus/text_serializer.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <iterator>

#include "server/metrics/series.h"

namespace outrider {

Metrics::Metrics() : series_(std::make_unique<MetricSeries>()) {}

Metrics::~Metrics() = default;

void Metrics::configure(MetricsOptions options) { options_ = std::move(options); }

void Metrics::attach(const std::string& model_name, const EngineConfig& config,
                     const Engine& engine) {
  const std::lock_guard lock(mutex_);
  series_->fit_to(config);
  model_name_ = model_name;
  engine_ = &engine;
}

void Metrics::set_ready(bool ready) { series_->ready = ready; }

void Metrics::observe_step(const StepReport& step) {
  (step.prefill_tokens > 0 ? series_->prefill_step : series_->decode_step).Observe(step.seconds);
  series_->step_tokens.Observe(step.prefill_tokens + step.decoding_sequences);
}

// The refusal's message stays out of the log, since it may quote the request.
void Metrics::count_refusal(ErrorCode cause, std::string_view request_id) {
  series_->refused(cause).Increment();
  const int64_t now_s =
      std::chrono::steady_clock::now().time_since_epoch() / std::chrono::seconds(1);
  if (!options_.log_requests && last_logged_refusal_s_.exchange(now_s) == now_s) {
    ++unlogged_refusals_;
    return;
  }
  const int64_t unlogged = unlogged_refusals_.exchange(0);
  spdlog::info("request id={} end=refused reason={}{}", loggable_id(request_id),
               refusal_reason(cause), unlogged > 0 ? concat(" unlogged_refusals=", unlogged) : "");
}

void Metrics::count_http_response(int status) {
  series_->http_responses.Add({{"status", std::to_string(status)}}).Increment();
}

std::string Metrics::render() const {
  const std::lock_guard lock(mutex_);
  MetricFamilies families;
  if (engine_ != nullptr) {
    families = load_families(engine_->load(), engine_->info());
    std::ranges::move(series_->registry.Collect(), std::back_inserter(families));
  }
  // This name is not fit for a histogram, and only vLLM's dashboards need it.
  std::erase_if(families, [&](const prometheus::MetricFamily& family) {
    return family.name == "iteration_tokens_total" && options_.prefix != "vllm";
  });
  for (prometheus::MetricFamily& family : families) {
    for (auto& series : family.metric) series.label.push_back({"model_name", model_name_});
  }
  // Without the model's name, so that each is one series from before the name is known.
  families.push_back(readiness_family(series_->ready));
  std::ranges::move(series_->unnamed_registry.Collect(), std::back_inserter(families));
  for (prometheus::MetricFamily& family : families) family.name.insert(0, options_.prefix + ':');
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace outrider
