#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "server/metrics/metrics.h"
#include "server/metrics/reply_timing.h"

namespace outrider {

// What one step added to a reply.
struct ReplyGrowth {
  int tokens = 0;
  int draft_tokens = 0;
  int accepted_tokens = 0;
  bool has_content = false;  // text or a call
};

// Records one request, in the metrics and the request log. One thread at a time may call it.
class RequestMeter {
 public:
  using Clock = std::chrono::steady_clock;

  RequestMeter(Metrics& metrics, Clock::time_point arrival, std::string request_id = "")
      : metrics_(metrics),
        series_(*metrics.series_),
        request_id_(std::move(request_id)),
        arrival_(arrival) {}

  // The engine has taken the request.
  void start(int prompt_tokens);
  // When the engine first gave it a place in a step, and how much of its prompt was cached then.
  void observe_start(Clock::time_point first_started, int cached_tokens);
  void observe(const ReplyGrowth& step);
  ReplyTiming timing() const;

  // One of these ends the record. An error before start() is a refusal.
  void count_finish(FinishReason reason);
  void count_error(ErrorCode cause);
  void count_cancellation();

 private:
  void observe_drafts(const ReplyGrowth& step);
  void log(const char* end) const;

  Metrics& metrics_;
  MetricSeries& series_;
  std::string request_id_;
  Clock::time_point arrival_;
  Clock::time_point queued_;
  Clock::time_point first_started_;
  Clock::time_point first_token_;
  std::optional<Clock::time_point> first_content_;
  Clock::time_point last_token_;
  bool started_ = false;
  int prompt_tokens_ = 0;
  int cached_tokens_ = 0;
  int reply_tokens_ = 0;
  int draft_tokens_ = 0;
  int accepted_tokens_ = 0;
};

}  // namespace outrider
