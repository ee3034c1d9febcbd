#pragma once

#include <chrono>

#include "server/metrics/metrics.h"

namespace outrider {

// What one step added to a reply.
struct ReplyGrowth {
  int tokens = 0;
  int draft_tokens = 0;
  int accepted_tokens = 0;
};

// Records one request. One thread at a time may call it.
class RequestMeter {
 public:
  using Clock = std::chrono::steady_clock;

  RequestMeter(Metrics& metrics, Clock::time_point arrival)
      : series_(*metrics.series_), arrival_(arrival) {}

  // The engine has taken the request.
  void start(int prompt_tokens);
  void observe(const ReplyGrowth& step);

  // One of these ends the record. An error before start() is a refusal.
  void count_finish(FinishReason reason);
  void count_error(ErrorCode cause);
  void count_cancellation();

 private:
  void observe_drafts(const ReplyGrowth& step);

  MetricSeries& series_;
  Clock::time_point arrival_;
  Clock::time_point first_token_;
  Clock::time_point last_token_;
  bool started_ = false;
  int prompt_tokens_ = 0;
  int reply_tokens_ = 0;
};

}  // namespace outrider
