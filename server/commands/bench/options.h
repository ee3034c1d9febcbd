#pragma once

#include <optional>
#include <string>
#include <vector>

namespace outrider {

inline constexpr int kDefaultRandomRequests = 8;

// The flags of `outrider bench` that are no field of a request.
struct BenchOptions {
  std::string prompts_file;  // empty for random token ids
  int prompt_tokens = 128;   // of a random prompt
  std::vector<int> concurrencies = {1, 8};
  std::vector<int> draft_lengths;  // empty for 0 and the server's own
  std::optional<int> requests;     // in each run, which never has fewer than its concurrency
  int warmup_tokens = 32;
  std::string json_file;
};

}  // namespace outrider
