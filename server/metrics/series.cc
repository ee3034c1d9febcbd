// Names, types and buckets are vLLM's wherever it has the same series.

#include "server/metrics/series.h"

#include <algorithm>
#include <string>

namespace outrider {
namespace {

using prometheus::Labels;
using prometheus::MetricType;
using prometheus::Registry;
using Buckets = prometheus::Histogram::BucketBoundaries;

Buckets first_token_buckets() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

// vLLM's begin at 10 ms, which is longer than a whole step of an 8B model.
Buckets token_buckets() {
  return {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3,
          0.4,   0.5,    0.75,  1,      2.5,  5,     7.5,  10,    20,  40,   80};
}

Buckets request_buckets() {
  return {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
          30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10, 20, 50 and so on.
Buckets length_buckets(int max_tokens) {
  Buckets buckets;
  for (int64_t decade = 1; decade <= max_tokens; decade *= 10) {
    for (const int64_t bound : {decade, 2 * decade, 5 * decade}) {
      if (bound <= max_tokens) buckets.push_back(static_cast<double>(bound));
    }
  }
  return buckets;
}

// Asked twice for one name, the registry returns the same family.
auto& counters(Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

auto& counter(Registry& registry, const char* name, const char* help) {
  return counters(registry, name, help).Add({});
}

auto& histogram(Registry& registry, const char* name, const char* help, const Buckets& buckets,
                const Labels& labels = {}) {
  auto& family = prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  return family.Add(labels, buckets);
}

auto& finished(Registry& registry, const char* reason) {
  return counters(registry, "request_success_total", "Requests that ended and were not refused.")
      .Add({{"finished_reason", reason}});
}

auto& step_time(Registry& registry, const char* phase) {
  return histogram(registry, "step_time_seconds", "Time of an engine step.", token_buckets(),
                   {{"phase", phase}});
}

prometheus::MetricFamily reading(MetricType type, const char* name, const char* help, auto number) {
  const auto value = static_cast<double>(number);
  return {name, help, type, {{.counter = {value}, .gauge = {value}}}};
}

}  // namespace

const char* refusal_reason(ErrorCode cause) {
  if (cause == ErrorCode::kInvalidArgument) return "invalid";
  if (cause == ErrorCode::kResourceExhausted) return "overloaded";
  return cause == ErrorCode::kUnavailable ? "unavailable" : "internal";
}

std::string loggable_id(std::string_view request_id) {
  constexpr size_t kMaxBytes = 256;
  std::string id(request_id.substr(0, kMaxBytes));
  std::ranges::replace_if(
      id, [](char c) { return c <= ' ' || c > '~'; }, '?');
  return id.empty() ? "-" : id;
}

MetricSeries::MetricSeries()
    : http_responses(
          counters(unnamed_registry, "http_responses_total", "HTTP responses, by status.")),
      refusals(counters(registry, "request_refused_total", "Requests that were turned away.")),
      stopped(finished(registry, "stop")),
      reached_length(finished(registry, "length")),
      cancelled(finished(registry, "abort")),
      failed(finished(registry, "error")),
      prompt_tokens(counter(registry, "prompt_tokens_total", "Prompt tokens, cached or not.")),
      generation_tokens(counter(registry, "generation_tokens_total", "Tokens of replies.")),
      drafts(counter(registry, "spec_decode_num_drafts_total",
                     "Steps of a request in which drafts were verified.")),
      draft_tokens(
          counter(registry, "spec_decode_num_draft_tokens_total", "Draft tokens verified.")),
      accepted_tokens(
          counter(registry, "spec_decode_num_accepted_tokens_total", "Draft tokens accepted.")),
      time_to_first_token(histogram(registry, "time_to_first_token_seconds",
                                    "Time from a request's arrival to its first token.",
                                    first_token_buckets())),
      inter_token_latency(histogram(registry, "inter_token_latency_seconds",
                                    "Time between two steps that gave a request tokens.",
                                    token_buckets())),
      time_per_output_token(histogram(registry, "request_time_per_output_token_seconds",
                                      "A request's mean time for each token after the first.",
                                      token_buckets())),
      request_latency(histogram(registry, "e2e_request_latency_seconds",
                                "Time from a request's arrival to its last token.",
                                request_buckets())),
      queue_time(histogram(registry, "request_queue_time_seconds",
                           "Time that a request waited for its first step.", request_buckets())),
      prefill_time(histogram(registry, "request_prefill_time_seconds",
                             "Time from a request's first step to its first token.",
                             request_buckets())),
      decode_time(histogram(registry, "request_decode_time_seconds",
                            "Time from a request's first token to its last.", request_buckets())),
      step_tokens(histogram(registry, "iteration_tokens_total",
                            "Prompt tokens and decoding requests in a step.",
                            {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384})),
      decode_step(step_time(registry, "decode")),
      prefill_step(step_time(registry, "prefill")) {
  // rate() misses the first event of a series that was not scraped at zero.
  for (const ErrorCode cause : {ErrorCode::kInvalidArgument, ErrorCode::kResourceExhausted,
                                ErrorCode::kUnavailable, ErrorCode::kInternal}) {
    refused(cause);
  }
  for (const char* status : {"200", "400", "401", "429", "500", "503"}) {
    http_responses.Add({{"status", status}});
  }
}

void MetricSeries::fit_to(const EngineConfig& config) {
  const Buckets lengths = length_buckets(config.max_model_len);
  request_prompt_tokens =
      &histogram(registry, "request_prompt_tokens", "Length of a request's prompt.", lengths);
  request_generation_tokens =
      &histogram(registry, "request_generation_tokens", "Length of a request's reply.", lengths);
  request_max_generation_tokens = &histogram(registry, "request_max_num_generation_tokens",
                                             "Length of a request's longest reply.", lengths);
  for (int position = 0; position < config.speculation.max_drafts; ++position) {
    auto& family = counters(registry, "spec_decode_num_accepted_tokens_per_pos_total",
                            "Draft tokens accepted, by their place among a step's drafts.");
    accepted_at_position.push_back(&family.Add({{"position", std::to_string(position)}}));
  }
}

prometheus::Counter& MetricSeries::refused(ErrorCode cause) {
  return refusals.Add({{"reason", refusal_reason(cause)}});
}

MetricFamilies load_families(const EngineLoad& load, const EngineInfo& info) {
  const auto share = [](int64_t tokens, int64_t pool) {
    return pool > 0 ? static_cast<double>(tokens) / static_cast<double>(pool) : 0;
  };
  const double sliding_usage = share(load.sliding_tokens_in_use, info.sliding_cache_tokens);
  return {
      reading(MetricType::Gauge, "num_requests_running", "Requests in the batch.", load.running),
      reading(MetricType::Gauge, "num_requests_waiting", "Requests in the queue.", load.waiting),
      reading(MetricType::Gauge, "kv_cache_usage_perc",
              "Share of the fullest KV pool in use, from 0 to 1.",
              std::max(share(load.kv_tokens_in_use, info.kv_cache_tokens), sliding_usage)),
      reading(MetricType::Gauge, "sliding_cache_usage_perc",
              "Share of the sliding layers' KV pool in use, from 0 to 1.", sliding_usage),
      reading(MetricType::Gauge, "spec_decode_draft_length",
              "The most drafts that the latest decoding step gave a request.", load.draft_length),
      reading(MetricType::Counter, "num_preemptions_total",
              "Times that a request was sent back to the queue.", load.preemptions),
      reading(MetricType::Counter, "prefix_cache_queries_total",
              "Tokens looked up in the prefix cache.", load.prefix_queried_tokens),
      reading(MetricType::Counter, "prefix_cache_hits_total", "Tokens found in the prefix cache.",
              load.prefix_hit_tokens),
      reading(
          MetricType::Counter, "prefix_cache_recomputed_tokens_total",
          "Tokens whose KV was cached, but not the recurrent state or sliding window before them.",
          load.prefix_tokens_past_snapshot),
      reading(MetricType::Gauge, "prefix_cache_snapshots",
              "Snapshots of recurrent state in the prefix cache.", load.snapshots),
      reading(MetricType::Gauge, "recurrent_states",
              "The size of the pool that running requests and snapshots share.",
              info.recurrent_states),
  };
}

prometheus::MetricFamily readiness_family(bool ready) {
  return reading(MetricType::Gauge, "ready", "1 while the server takes requests.", ready);
}

}  // namespace outrider
