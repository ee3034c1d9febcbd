#include "server/http/openai/response_format.h"

#include <ctime>

#include "server/http/api/parts.h"

namespace outrider {

ResponseFormat::ResponseFormat(const std::string& request_id, const std::string& model,
                               JsonTree settings, NamespacedTools namespaced)
    : settings_(std::move(settings)), namespaced_(std::move(namespaced)) {
  settings_.set("id", request_id.empty() ? random_id("resp_") : "resp_" + request_id)
      .set("object", "response")
      .set("created_at", int64_t{std::time(nullptr)})
      .set("model", model)
      .set("store", false)
      .set("error", nullptr);
}

std::string ResponseFormat::start_reply() {
  const JsonObject fields = {{"response", reply_object()}};
  const std::string created = event("created", fields);
  return created + event("in_progress", fields);
}

std::string ResponseFormat::open_block() {
  const size_t index = blocks().size() - 1;
  std::string sent = event("output_item.added", {{"output_index", uint64_t{index}},
                                                 {"item", item(index, /*is_filled=*/false)}});
  if (blocks().back().kind == BlockKind::kCall) return sent;
  return sent + block_event("content_part.added", {{"part", content_part(blocks().back())}});
}

std::string ResponseFormat::fill_block(std::string_view piece) {
  const BlockKind kind = blocks().back().kind;
  if (kind == BlockKind::kText) {
    return block_event("output_text.delta", {{"delta", piece}, {"logprobs", JsonList{}}});
  }
  return block_event(
      kind == BlockKind::kCall ? "function_call_arguments.delta" : "reasoning_text.delta",
      {{"delta", piece}});
}

std::string ResponseFormat::close_block() {
  const Block& block = blocks().back();
  const size_t index = blocks().size() - 1;
  const JsonTree done = item(index, /*is_filled=*/true);
  std::string sent;
  if (block.kind == BlockKind::kCall) {
    sent = block_event("function_call_arguments.done",
                       {{"name", done["name"]}, {"arguments", block.text}});
  } else if (block.kind == BlockKind::kText) {
    sent = block_event("output_text.done", {{"text", block.text}, {"logprobs", JsonList{}}});
  } else {
    sent = block_event("reasoning_text.done", {{"text", block.text}});
  }
  if (block.kind != BlockKind::kCall) {
    sent += block_event("content_part.done", {{"part", content_part(block)}});
  }
  return sent + event("output_item.done", {{"output_index", uint64_t{index}}, {"item", done}});
}

std::string ResponseFormat::closing_events() {
  return event(is_cut() ? "incomplete" : "completed", {{"response", reply_object()}});
}

std::string ResponseFormat::error_events(const ApiError& error) {
  JsonTree response = reply_object();
  response.set("status", "failed")
      .set("error", JsonObject{{"code", "server_error"}, {"message", error.what()}});
  return event("failed", {{"response", std::move(response)}});
}

JsonTree ResponseFormat::reply_object() const {
  JsonList output;
  for (size_t i = 0; i < blocks().size(); ++i) output.push_back(item(i, /*is_filled=*/true));
  JsonTree response = settings_;
  response.set("status", !summary() ? "in_progress" : (is_cut() ? "incomplete" : "completed"))
      .set("incomplete_details", nullptr)
      .set("output", std::move(output))
      .set("usage", nullptr);
  if (!summary()) return response;
  if (is_cut()) response.set("incomplete_details", JsonObject{{"reason", "max_output_tokens"}});
  const Usage& used = usage();
  response.set(
      "usage",
      JsonObject{{"input_tokens", used.prompt_tokens},
                 {"input_tokens_details",
                  JsonObject{{"cached_tokens", used.cached_tokens}, {"cache_write_tokens", 0}}},
                 {"output_tokens", used.completion_tokens},
                 {"output_tokens_details", JsonObject{{"reasoning_tokens", used.reasoning_tokens}}},
                 {"total_tokens", used.prompt_tokens + used.completion_tokens}});
  return response;
}

std::string ResponseFormat::item_id(size_t index) const {
  const BlockKind kind = blocks()[index].kind;
  return concat(kind == BlockKind::kText ? "msg_" : (kind == BlockKind::kCall ? "fc_" : "rs_"),
                item_suffix_, index);
}

JsonTree ResponseFormat::item(size_t index, bool is_filled) const {
  const Block& block = blocks()[index];
  const bool is_unfinished =
      is_cut() && index + 1 == blocks().size() && block.kind != BlockKind::kCall;
  JsonTree fields = JsonObject{
      {"id", item_id(index)},
      {"status", !is_filled ? "in_progress" : (is_unfinished ? "incomplete" : "completed")}};
  if (block.kind == BlockKind::kCall) {
    fields.set("type", "function_call")
        .set("call_id", block.call_id)
        .set("name", block.call_name)
        .set("arguments", block.text);
    if (const auto found = namespaced_.find(block.call_name); found != namespaced_.end()) {
      fields.set("namespace", found->second.space).set("name", found->second.name);
    }
    return fields;
  }
  if (block.kind == BlockKind::kText) {
    fields.set("type", "message").set("role", "assistant");
  } else {
    fields.set("type", "reasoning").set("summary", JsonList{});
  }
  JsonList content;
  if (is_filled) content.push_back(content_part(block));
  fields.set("content", std::move(content));
  return fields;
}

JsonTree ResponseFormat::content_part(const Block& block) const {
  if (block.kind == BlockKind::kReasoning) {
    return JsonObject{{"type", "reasoning_text"}, {"text", block.text}};
  }
  return JsonObject{{"type", "output_text"}, {"text", block.text}, {"annotations", JsonList{}}};
}

std::string ResponseFormat::event(std::string_view type, const JsonObject& fields) {
  JsonObject data = {{"type", std::string("response.").append(type)},
                     {"sequence_number", sequence_number_++}};
  data.insert(data.end(), fields.begin(), fields.end());
  return typed_event(std::move(data));
}

std::string ResponseFormat::block_event(std::string_view type, JsonObject fields) {
  const size_t index = blocks().size() - 1;
  fields.push_back({"item_id", item_id(index)});
  fields.push_back({"output_index", uint64_t{index}});
  if (blocks().back().kind != BlockKind::kCall) fields.push_back({"content_index", 0});
  return event(type, fields);
}

}  // namespace outrider
