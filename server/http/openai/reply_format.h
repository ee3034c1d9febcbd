#pragma once

#include <ctime>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "server/http/openai/backlog.h"
#include "server/http/openai/request.h"
#include "server/http/transport/handler.h"
#include "server/request/served_model.h"
#include "server/text/detokenizer.h"

namespace outrider {

// Writes one reply as OpenAI's objects. The model must outlive it.
class ReplyFormat {
 public:
  ReplyFormat(ReplyOptions options, std::span<const Request> prompts, int choices_per_prompt,
              const ServedModel& model);

  // A stream is an event for each delta, in order, and then the closing events.
  std::string event(const ChoiceDelta& delta);
  std::string closing_events() const;

  // Otherwise each choice is one delta.
  HttpPart whole_response(ReplyBacklog backlog);

 private:
  struct Choice {
    std::optional<Detokenizer> detokenizer;
    size_t characters = 0;
    bool has_begun = false;
    Usage usage;
  };

  // The tokens of a delta, decoded one by one as a continuation of the prompt.
  struct Pieces {
    std::vector<std::string> texts;
    std::vector<size_t> offsets;  // in characters, from the start of the reply
  };

  nlohmann::json envelope(nlohmann::json choices) const;
  nlohmann::json format_choice(const ChoiceDelta& delta);
  nlohmann::json format_usage() const;
  Pieces decode_pieces(const ChoiceDelta& delta);

  ReplyOptions options_;
  const ServedModel& model_;
  size_t choices_per_prompt_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
};

}  // namespace outrider
