#include "server/metrics/request_meter.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "server/metrics/series.h"

namespace outrider {
namespace {

double in_seconds(std::chrono::duration<double> duration) { return duration.count(); }

}  // namespace

void RequestMeter::start(int prompt_tokens) {
  started_ = true;
  prompt_tokens_ = prompt_tokens;
  queued_ = first_started_ = Clock::now();
}

// The engine's thread may have started it before start() was called.
void RequestMeter::observe_start(Clock::time_point first_started, int cached_tokens) {
  first_started_ = std::max(first_started_, first_started);
  cached_tokens_ = std::max(cached_tokens_, cached_tokens);
}

void RequestMeter::observe(const ReplyGrowth& step) {
  if (step.tokens == 0) return;
  const Clock::time_point now = Clock::now();
  if (reply_tokens_ == 0) {
    first_token_ = now;
    series_.time_to_first_token.Observe(in_seconds(now - arrival_));
    series_.prompt_tokens.Increment(prompt_tokens_);
  } else {
    series_.inter_token_latency.Observe(in_seconds(now - last_token_));
  }
  last_token_ = now;
  if (step.has_content && !first_content_) first_content_ = now;
  reply_tokens_ += step.tokens;
  series_.generation_tokens.Increment(step.tokens);
  if (step.draft_tokens > 0) observe_drafts(step);
}

ReplyTiming RequestMeter::timing() const {
  ReplyTiming timing{.queue = in_seconds(first_started_ - queued_)};
  if (reply_tokens_ == 0) return timing;
  timing.first_token = in_seconds(first_token_ - first_started_);
  timing.last_token = in_seconds(last_token_ - first_started_);
  if (first_content_) timing.first_content = in_seconds(*first_content_ - first_started_);
  return timing;
}

void RequestMeter::observe_drafts(const ReplyGrowth& step) {
  draft_tokens_ += step.draft_tokens;
  accepted_tokens_ += step.accepted_tokens;
  series_.drafts.Increment();
  series_.draft_tokens.Increment(step.draft_tokens);
  series_.accepted_tokens.Increment(step.accepted_tokens);
  const auto& positions = series_.accepted_at_position;
  const size_t accepted = std::min<size_t>(step.accepted_tokens, positions.size());
  for (size_t position = 0; position < accepted; ++position) positions[position]->Increment();
}

void RequestMeter::count_finish(FinishReason reason) {
  (reason == FinishReason::kStop ? series_.stopped : series_.reached_length).Increment();
  series_.request_latency.Observe(in_seconds(Clock::now() - arrival_));
  series_.request_prompt_tokens->Observe(prompt_tokens_);
  series_.request_generation_tokens->Observe(reply_tokens_);
  series_.request_max_generation_tokens->Observe(reply_tokens_);
  series_.queue_time.Observe(in_seconds(first_started_ - queued_));
  if (reply_tokens_ > 0) {
    series_.prefill_time.Observe(in_seconds(first_token_ - first_started_));
    series_.decode_time.Observe(in_seconds(last_token_ - first_token_));
  }
  log(reason == FinishReason::kStop ? "stop" : "length");
  if (reply_tokens_ > 1) {
    const double decoding_seconds = in_seconds(last_token_ - first_token_);
    series_.time_per_output_token.Observe(decoding_seconds / (reply_tokens_ - 1));
  }
}

void RequestMeter::count_error(ErrorCode cause) {
  if (!started_) return metrics_.count_refusal(cause, request_id_);
  series_.failed.Increment();
  log("error");
}

void RequestMeter::count_cancellation() {
  series_.cancelled.Increment();
  log("abort");
}

void RequestMeter::log(const char* end) const {
  if (!metrics_.options_.log_requests) return;
  const auto ms = [](Clock::duration time) {
    return fmt::format("{:.1f}", 1e3 * in_seconds(time));
  };
  const bool has_run = reply_tokens_ > 0;
  spdlog::info(
      "request id={} end={} prompt_tokens={} cached_tokens={} completion_tokens={} draft_tokens={} "
      "accepted_tokens={} queue_ms={} first_token_ms={} total_ms={}",
      loggable_id(request_id_), end, prompt_tokens_, cached_tokens_, reply_tokens_, draft_tokens_,
      accepted_tokens_, has_run ? ms(first_started_ - queued_) : "-",
      has_run ? ms(first_token_ - arrival_) : "-", ms(Clock::now() - arrival_));
}

}  // namespace outrider
