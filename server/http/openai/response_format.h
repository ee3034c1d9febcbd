#pragma once

#include <string>

#include "server/http/api/block_format.h"
#include "server/http/openai/logprobs.h"
#include "server/http/openai/response_tools.h"

namespace outrider {

// Writes a reply of OpenAI's Responses API. Each block is an output item.
class ResponseFormat final : public BlockFormat {
 public:
  // `settings` are the members of the request that a response repeats. The model must outlive it.
  // The raw messages are the prompt and the reply as the model has them, special tokens included.
  ResponseFormat(const std::string& request_id, const ServedModel& model, JsonTree settings,
                 ToolForms forms, bool shows_raw_messages);

  std::string closing_events() override;
  std::string error_events(const ApiError& error) override;

 private:
  void note(const ChoiceDelta& delta) override;
  std::string start_reply() override;
  std::string open_block() override;
  std::string fill_block(std::string_view piece) override;
  std::string close_block() override;
  JsonTree reply_object() const override;

  bool is_cut() const { return summary() && summary()->finish == FinishReason::kLength; }
  bool is_search(const Block& block) const {
    return forms_.has_search && block.kind == BlockKind::kCall && block.call_name == kToolSearch;
  }
  JsonTree raw_messages(std::span<const TokenId> tokens) const;
  std::string item_id(size_t index) const;
  JsonTree item(size_t index, bool is_filled) const;
  JsonTree content_part(size_t index) const;
  size_t logprobs_before(size_t index) const;
  std::string event(std::string_view type, const JsonObject& fields);
  std::string block_event(std::string_view type, JsonObject fields);

  const ServedModel& model_;
  TokenNames names_;
  std::vector<Logprobs> unsent_logprobs_;  // of the answer's tokens
  std::vector<size_t> unsent_offsets_;     // the TokenPlace::text_offset of each
  size_t text_bytes_ = 0;                  // in all deltas so far
  bool shows_raw_messages_;
  SharedTokens raw_prompt_;
  std::vector<TokenId> raw_reply_;
  JsonTree settings_;
  ToolForms forms_;
  std::string item_suffix_ = random_id("");
  int sequence_number_ = 0;
};

}  // namespace outrider
