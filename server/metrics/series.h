#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace outrider {

using MetricFamilies = std::vector<prometheus::MetricFamily>;

// The series that events add to, looked up once so that recording hashes no label. Their names get
// their prefix when they are rendered. This header stays inside server/metrics.
struct MetricSeries {
  using Counter = prometheus::Counter;
  using Histogram = prometheus::Histogram;

  MetricSeries();

  // Adds the series whose shape depends on the model.
  void fit_to(const EngineConfig& config);
  Counter& refused(ErrorCode cause);

  std::atomic<bool> ready = false;
  prometheus::Registry registry;
  prometheus::Registry unnamed_registry;  // of the series without the label model_name

  prometheus::Family<Counter>& http_responses;
  prometheus::Family<Counter>& refusals;
  Counter& stopped;
  Counter& reached_length;
  Counter& cancelled;
  Counter& failed;

  Counter& prompt_tokens;
  Counter& generation_tokens;
  Histogram* request_prompt_tokens = nullptr;
  Histogram* request_generation_tokens = nullptr;
  Histogram* request_max_generation_tokens = nullptr;

  Counter& drafts;
  Counter& draft_tokens;
  Counter& accepted_tokens;
  std::vector<Counter*> accepted_at_position;

  Histogram& time_to_first_token;
  Histogram& inter_token_latency;
  Histogram& time_per_output_token;
  Histogram& request_latency;
  Histogram& queue_time;
  Histogram& prefill_time;
  Histogram& decode_time;
  Histogram& step_tokens;
  Histogram& decode_step;
  Histogram& prefill_step;
};

const char* refusal_reason(ErrorCode cause);
// A client chose the id, so it must not be able to forge a field or a line.
std::string loggable_id(std::string_view request_id);

// The series that are read when Prometheus asks.
MetricFamilies load_families(const EngineLoad& load, const EngineInfo& info);
prometheus::MetricFamily readiness_family(bool ready);

}  // namespace outrider
