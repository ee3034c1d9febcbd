#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "server/http/api/endpoint.h"
#include "server/http/openai/logprobs.h"
#include "server/text/detokenizer.h"

namespace outrider {

// What a completion is to look like.
struct ChoicesOptions {
  bool is_chat = false;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage_stats = false;
  bool include_reasoning = true;
  bool echo = false;
  std::optional<int> logprobs;
  bool lists_chosen_token = false;  // among a chat's top_logprobs, whatever its rank
  std::optional<int> prompt_logprobs;
  bool names_tokens_by_id = false;
  bool return_token_ids = false;
  bool return_speculation = false;
};

// Writes OpenAI's text and chat completions. The model must outlive it.
class ChoicesFormat final : public ReplyFormat {
 public:
  ChoicesFormat(const ChoicesOptions& options, const GenerationRequest& request,
                const ServedModel& model);

  std::string events(const ChoiceDelta& delta) override;
  std::string closing_events() override;
  std::string error_events(const ApiError& error) override;
  JsonTree whole(ReplyBacklog backlog) override;

 private:
  struct Choice {
    std::optional<Detokenizer> detokenizer;
    size_t characters = 0;
    int tool_calls = 0;
    bool has_begun = false;
    Usage usage;
    ReplyTiming timing;
  };

  // The tokens of a delta, decoded one by one as a continuation of the prompt.
  struct Pieces {
    std::vector<std::string> texts;
    std::vector<size_t> offsets;  // in characters, from the start of the choice's text
  };

  JsonTree envelope() const;
  std::string event(const ChoiceDelta& delta);
  JsonTree format_choice(const ChoiceDelta& delta);
  JsonTree format_message(const ChoiceDelta& delta);
  JsonTree format_usage() const;
  JsonTree with_totals(JsonTree reply) const;
  void add_prompt_fields(const ChoiceDelta& delta, JsonTree& object) const;
  std::string echo_prompt(const ChoiceDelta& delta, TextLogprobs& logprobs);
  Pieces decode_pieces(const ChoiceDelta& delta);

  ChoicesOptions options_;
  const ServedModel& model_;
  TokenNames names_;
  bool begins_text_;  // as in ReplySyntax
  size_t choices_per_prompt_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
  std::vector<std::string>
      prompt_texts_;                 // for echo; where empty, a text prompt's tokens are decoded
  bool has_written_prompt_ = false;  // a chat's, which stands beside the choices
};

}  // namespace outrider
