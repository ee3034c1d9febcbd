#pragma once

#include <map>
#include <string>

#include "server/http/api/block_format.h"

namespace outrider {

struct NamespacedName {
  std::string space;
  std::string name;
};

using NamespacedTools = std::map<std::string, NamespacedName>;  // by the name that the model sees

// Writes a reply of OpenAI's Responses API. Each block is an output item.
class ResponseFormat final : public BlockFormat {
 public:
  // `settings` are the members of the request that a response repeats.
  ResponseFormat(const std::string& request_id, const std::string& model, JsonTree settings,
                 NamespacedTools namespaced);

  std::string closing_events() override;
  std::string error_events(const ApiError& error) override;

 private:
  std::string start_reply() override;
  std::string open_block() override;
  std::string fill_block(std::string_view piece) override;
  std::string close_block() override;
  JsonTree reply_object() const override;

  bool is_cut() const { return summary() && summary()->finish == FinishReason::kLength; }
  std::string item_id(size_t index) const;
  JsonTree item(size_t index, bool is_filled) const;
  JsonTree content_part(const Block& block) const;
  std::string event(std::string_view type, const JsonObject& fields);
  std::string block_event(std::string_view type, JsonObject fields);

  JsonTree settings_;
  NamespacedTools namespaced_;
  std::string item_suffix_ = random_id("");
  int sequence_number_ = 0;
};

}  // namespace outrider
