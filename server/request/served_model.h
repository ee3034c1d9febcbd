#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/options.h"
#include "server/chat/chat_template.h"
#include "server/request/generation.h"
#include "server/request/model_defaults.h"
#include "server/text/tokenizer.h"

namespace outrider {

// What the operator wants in HTTP replies that do not ask for it.
struct ReplyDefaults {
  bool includes_usage = false;  // in each event of a stream
  bool names_tokens_by_id = false;
  bool includes_timing = false;
};

// All that the request path knows of a model, apart from the engine that runs it.
struct ServedModel {
  std::string name;
  std::string draft_name;
  EngineConfig config;
  std::unique_ptr<const Tokenizer> tokenizer;  // null for random weights that came without one
  ModelDefaults defaults;
  ReplyDefaults reply_defaults;
  std::optional<ChatTemplate> chat_template;
  std::string no_chat_because = "the model has no chat template";  // told to clients
  std::string fingerprint;  // of the build and settings that fix a seeded reply

  bool supports_chat() const { return tokenizer && chat_template; }
};

// These throw kInvalidArgument with the request's field at fault.

const Tokenizer& tokenizer_for(std::string_view field, const ServedModel& model);
std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens,
                              const ServedModel& model, std::string_view field = "text",
                              size_t max_tokens = SIZE_MAX);
std::string detokenize(std::span<const TokenId> ids, const ServedModel& model,
                       std::string_view field = "ids");

}  // namespace outrider
