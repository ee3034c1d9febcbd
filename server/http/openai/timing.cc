#include "server/http/openai/timing.h"

namespace outrider {

JsonTree format_timing(const ReplyTiming& timing, int tokens, bool is_streamed) {
  constexpr double kMsPerSecond = 1000;
  const double generation_ms = (timing.last_token - timing.first_token) * kMsPerSecond;
  JsonTree metrics = JsonObject{{"queue_time_ms", timing.queue * kMsPerSecond},
                                {"time_to_first_content_token_ms", nullptr}};
  if (timing.last_token <= 0) return metrics;
  metrics.set("time_to_first_token_ms", timing.first_token * kMsPerSecond)
      .set("generation_time_ms", generation_ms)
      .set("tokens_per_second", tokens / timing.last_token);
  if (is_streamed && timing.first_content) {
    metrics.set("time_to_first_content_token_ms", *timing.first_content * kMsPerSecond);
  }
  if (tokens > 1) metrics.set("mean_itl_ms", generation_ms / (tokens - 1));
  return metrics;
}

}  // namespace outrider
