#include "server/http/anthropic/message_format.h"

#include "engine/ops/kv_layout.h"
#include "server/http/api/parts.h"

namespace outrider {
namespace {

const char* anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

const char* stop_reason_of(const Summary& summary) {
  if (summary.awaits_tools) return "tool_use";
  if (summary.finish == FinishReason::kLength) return "max_tokens";
  return summary.stop_string.empty() ? "end_turn" : "stop_sequence";
}

}  // namespace

JsonTree anthropic_error(const ApiError& error) {
  return JsonObject{{"type", "error"},
                    {"error", JsonObject{{"type", anthropic_error_type(error.status())},
                                         {"message", error.what()}}}};
}

MessageFormat::MessageFormat(const std::string& request_id, const ServedModel& model)
    : id_(request_id.empty() ? random_id("msg_") : "msg_" + request_id),
      model_(model.name),
      caches_prompts_(model.config.enable_prefix_caching) {}

std::string MessageFormat::start_reply() {
  return typed_event(JsonObject{{"type", "message_start"}, {"message", reply_object()}});
}

std::string MessageFormat::open_block() {
  return typed_event(
      block_event("content_block_start").set("content_block", content_block(blocks().back())));
}

std::string MessageFormat::fill_block(std::string_view piece) {
  JsonObject delta;
  switch (blocks().back().kind) {
    case BlockKind::kReasoning: delta = {{"type", "thinking_delta"}, {"thinking", piece}}; break;
    case BlockKind::kText: delta = {{"type", "text_delta"}, {"text", piece}}; break;
    case BlockKind::kCall: delta = {{"type", "input_json_delta"}, {"partial_json", piece}}; break;
  }
  return typed_event(block_event("content_block_delta").set("delta", std::move(delta)));
}

std::string MessageFormat::close_block() { return typed_event(block_event("content_block_stop")); }

std::string MessageFormat::closing_events() {
  return typed_event(JsonObject{
             {"type", "message_delta"}, {"delta", ending()}, {"usage", usage_object()}}) +
         typed_event(JsonObject{{"type", "message_stop"}});
}

std::string MessageFormat::error_events(const ApiError& error) {
  return typed_event(anthropic_error(error));
}

JsonTree MessageFormat::reply_object() const {
  JsonList content;
  for (const Block& block : blocks()) content.push_back(content_block(block));
  JsonTree message = ending();
  message.set("id", id_)
      .set("type", "message")
      .set("role", "assistant")
      .set("model", model_)
      .set("content", std::move(content))
      .set("usage", usage_object());
  return message;
}

JsonTree MessageFormat::content_block(const Block& block) {
  if (block.kind == BlockKind::kText) return JsonObject{{"type", "text"}, {"text", block.text}};
  if (block.kind == BlockKind::kReasoning) {
    return JsonObject{{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
  }
  return JsonObject{{"type", "tool_use"},
                    {"id", block.call_id},
                    {"name", block.call_name},
                    {"input", JsonTree::Text{block.text.empty() ? "{}" : block.text}}};
}

JsonTree MessageFormat::block_event(const char* type) const {
  return JsonObject{{"type", type}, {"index", uint64_t{blocks().size() - 1}}};
}

JsonTree MessageFormat::ending() const {
  JsonTree fields = JsonObject{{"stop_reason", nullptr}, {"stop_sequence", nullptr}};
  if (const std::optional<Summary>& end = summary()) {
    fields.set("stop_reason", stop_reason_of(*end));
    if (!end->stop_string.empty()) fields.set("stop_sequence", end->stop_string);
  }
  return fields;
}

// In Anthropic's API, input_tokens are those neither read from the prefix cache nor written to it.
JsonTree MessageFormat::usage_object() const {
  const int paged = caches_prompts_ ? usage().prompt_tokens / kPageTokens * kPageTokens : 0;
  const int written = std::max(0, paged - usage().cached_tokens);
  return JsonObject{{"input_tokens", usage().prompt_tokens - usage().cached_tokens - written},
                    {"cache_read_input_tokens", usage().cached_tokens},
                    {"cache_creation_input_tokens", written},
                    {"output_tokens", summary() ? usage().completion_tokens : 0}};
}

}  // namespace outrider
