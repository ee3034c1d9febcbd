#pragma once

#include <optional>
#include <string>
#include <vector>

namespace outrider {

inline constexpr int kDefaultRandomRequests = 8;
inline constexpr int kDefaultSeconds = 10;  // of random requests at a given rate

// The flags of `outrider bench` that are no field of a request.
struct BenchOptions {
  std::string prompts_file;           // empty for random token ids
  int prompt_tokens = 128;            // of a random prompt
  bool chat = false;                  // sends each text as a user's message
  std::vector<int> concurrencies;     // with neither of these two, 1 and 8
  std::vector<double> request_rates;  // for each second
  bool keep_cache = false;            // sends no cache_salt
  std::vector<int> draft_lengths;     // empty for 0 and the server's own
  std::optional<int> requests;        // in each run, which never has fewer than its concurrency
  int warmup_tokens = 32;
  std::string json_file;

  std::string url;  // of an OpenAI-compatible server; empty for gRPC
  std::string model;
  int vocab_size = 32000;
};

}  // namespace outrider
