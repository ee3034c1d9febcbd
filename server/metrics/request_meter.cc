#include "server/metrics/request_meter.h"

#include <algorithm>

#include "server/metrics/series.h"

namespace outrider {
namespace {

double in_seconds(std::chrono::duration<double> duration) { return duration.count(); }

}  // namespace

void RequestMeter::start(int prompt_tokens) {
  started_ = true;
  prompt_tokens_ = prompt_tokens;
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
  reply_tokens_ += step.tokens;
  series_.generation_tokens.Increment(step.tokens);
  if (step.draft_tokens > 0) observe_drafts(step);
}

void RequestMeter::observe_drafts(const ReplyGrowth& step) {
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
  if (reply_tokens_ > 1) {
    const double decoding_seconds = in_seconds(last_token_ - first_token_);
    series_.time_per_output_token.Observe(decoding_seconds / (reply_tokens_ - 1));
  }
}

void RequestMeter::count_error(ErrorCode cause) {
  (started_ ? series_.failed : series_.refused(cause)).Increment();
}

void RequestMeter::count_cancellation() { series_.cancelled.Increment(); }

}  // namespace outrider
