#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/request/generation.h"

namespace outrider {

enum class CompletionKind : uint8_t { kText, kChat };

// What a reply is to look like.
struct ReplyOptions {
  CompletionKind kind = CompletionKind::kText;
  std::string request_id;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage_stats = false;
  std::optional<int> logprobs;
  bool return_token_ids = false;
  bool return_speculation = false;
};

struct CompletionRequest {
  ReplyOptions reply;
  int choices_per_prompt = 1;
  GenerationRequest shared;  // all but the prompt
  std::vector<Prompt> prompts;
};

// Reads the body of a POST. Checks its form, and leaves the ranges to the request path.
CompletionRequest read_completion_request(CompletionKind kind, std::string_view text,
                                          const std::string& served_model);

}  // namespace outrider
