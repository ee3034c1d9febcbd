#pragma once

// A scheduler on a paper device, for tests that count what the prefix cache spares.

#include <deque>

#include "core/hash.h"
#include "engine/schedule/scheduler.h"
#include "tests/engine/schedule/paper_device.h"

namespace outrider {

using Tokens = std::vector<TokenId>;

inline constexpr int kTwoPages = 2 * kPageTokens;

inline Tokens text_of(uint64_t seed, int length) {
  Tokens tokens(length);
  for (int i = 0; i < length; ++i) {
    tokens[i] = static_cast<TokenId>(mix_bits((seed << 32) + i) % kPaperVocab);
  }
  return tokens;
}

inline Tokens operator+(Tokens front, const Tokens& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Runs two steps ahead, as the engine does.
class PaperEngine {
 public:
  PaperEngine(const EngineConfig& config, CacheSizes sizes)
      : scheduler(config, sizes), device_(config, sizes, 1) {}

  RequestHandle add(Tokens prompt, int max_tokens = 1) {
    return scheduler.add({.prompt = std::move(prompt), .max_tokens = max_tokens});
  }

  // Returns the rows that it prefilled.
  int run(int steps = INT32_MAX) {
    int rows = 0;
    for (; steps > 0; --steps) {
      while (const auto plan = scheduler.plan()) {
        rows += count_rows(plan->prefills);
        in_flight_.push_back(device_.run(*plan));
      }
      if (in_flight_.empty()) break;
      for (const auto& [handle, output] : scheduler.retire(in_flight_.front())) {
        replies[handle] = replies[handle] + output.tokens;
        first_step.emplace(handle, in_flight_.front().number);
      }
      in_flight_.pop_front();
    }
    return rows;
  }

  int rows_for(Tokens prompt) {
    add(std::move(prompt));
    return run();
  }

  Scheduler scheduler;
  std::map<RequestHandle, Tokens> replies;
  std::map<RequestHandle, uint64_t> first_step;

 private:
  PaperDevice device_;
  std::deque<StepResult> in_flight_;
};

}  // namespace outrider
