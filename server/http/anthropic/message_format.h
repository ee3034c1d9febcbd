#pragma once

#include <string>

#include "server/http/api/block_format.h"

namespace outrider {

JsonTree anthropic_error(const ApiError& error);

// Writes a reply of Anthropic's Messages API.
class MessageFormat final : public BlockFormat {
 public:
  MessageFormat(const std::string& request_id, const ServedModel& model);

  std::string closing_events() override;
  std::string error_events(const ApiError& error) override;

 private:
  std::string start_reply() override;
  std::string open_block() override;
  std::string fill_block(std::string_view piece) override;
  std::string close_block() override;
  JsonTree reply_object() const override;

  static JsonTree content_block(const Block& block);
  JsonTree block_event(const char* type) const;
  JsonTree ending() const;
  JsonTree usage_object() const;

  std::string id_;
  std::string model_;
  bool caches_prompts_;
};

}  // namespace outrider
