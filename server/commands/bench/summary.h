#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace outrider {

// A message that carried tokens. Times count from the start of the run.
struct Arrival {
  double at_s = 0;
  int tokens = 0;
};

// One finished request, as its client saw it.
struct Trace {
  double sent_s = 0;
  std::vector<Arrival> arrivals;   // at least one
  std::vector<int32_t> token_ids;  // over gRPC
  std::string text;                // over HTTP
  int prompt_tokens = 0;
  int steps = 0;  // over gRPC
  int cached_tokens = 0;
};

// Over the requests of a run.
struct Latency {
  double median_ms = 0;
  double p99_ms = 0;
};

struct RunSummary {
  int requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // of prompt_tokens
  int64_t completion_tokens = 0;
  double seconds = 0;
  double tokens_per_second = 0;
  // While the requests that opened the run were all decoding. Absent if they never were.
  std::optional<double> steady_tokens_per_second;
  Latency first_token;
  std::optional<Latency> per_token;       // absent if every reply came in one message
  std::optional<double> accepted_length;  // tokens for each step of a request
  uint64_t replies_hash = 0;
};

// `traces` are in the order sent, and the first `opening` of them were sent together.
RunSummary summarize(std::span<const Trace> traces, int opening);

// How many requests got the same tokens in two runs of the same requests.
int count_same_replies(std::span<const Trace> one, std::span<const Trace> other);

}  // namespace outrider
