#include "server/metrics/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <iterator>

#include "server/metrics/series.h"

namespace outrider {

Metrics::Metrics() : series_(std::make_unique<MetricSeries>()) {}

Metrics::~Metrics() = default;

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
}

void Metrics::count_refusal(ErrorCode cause) { series_->refused(cause).Increment(); }

std::string Metrics::render() const {
  const std::lock_guard lock(mutex_);
  MetricFamilies families;
  if (engine_ != nullptr) {
    families = load_families(engine_->load(), engine_->info());
    std::ranges::move(series_->registry.Collect(), std::back_inserter(families));
  }
  for (prometheus::MetricFamily& family : families) {
    for (auto& series : family.metric) series.label.push_back({"model_name", model_name_});
  }
  // Without the model's name, so that it is one series from before the name is known.
  families.push_back(readiness_family(series_->ready));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace outrider
