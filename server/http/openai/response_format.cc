#include "server/http/openai/response_format.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "server/http/api/parts.h"
#include "server/http/openai/timing.h"

namespace outrider {

ResponseFormat::ResponseFormat(const std::string& request_id, const ServedModel& model,
                               JsonTree settings, ToolForms forms, bool shows_raw_messages)
    : model_(model),
      names_{model.tokenizer.get(), model.reply_defaults.names_tokens_by_id},
      shows_raw_messages_(shows_raw_messages),
      settings_(std::move(settings)),
      forms_(std::move(forms)) {
  settings_.set("id", request_id.empty() ? random_id("resp_") : "resp_" + request_id)
      .set("object", "response")
      .set("created_at", int64_t{std::time(nullptr)})
      .set("model", model.name)
      .set("store", false)
      .set("error", nullptr);
}

void ResponseFormat::note(const ChoiceDelta& delta) {
  if (shows_raw_messages_) {
    if (delta.prompt) raw_prompt_ = delta.prompt;
    raw_reply_.insert(raw_reply_.end(), delta.tokens.begin(), delta.tokens.end());
  }
  text_bytes_ += delta.text.size();
  for (size_t i = 0; i < delta.places.size(); ++i) {
    const auto [is_reasoning, text_offset] = delta.places[i];
    if (is_reasoning && text_offset == 0) {  // any tokens so far were blanks before the reasoning
      unsent_logprobs_.clear();
      unsent_offsets_.clear();
    }
    if (is_reasoning || model_.tokenizer->is_special(delta.tokens[i])) continue;
    unsent_logprobs_.push_back(delta.logprobs[i]);
    unsent_offsets_.push_back(text_offset);
  }
}

// How many of the unsent logprobs belong to the blocks before `index`. There are several blocks of
// text if the model reasons again in between. The last also gets the tokens that have no text yet.
size_t ResponseFormat::logprobs_before(size_t index) const {
  if (unsent_logprobs_.empty()) return 0;
  size_t bytes = 0;
  for (const Block& block : std::span(blocks()).first(index)) {
    if (block.kind == BlockKind::kText) bytes += block.text.size();
  }
  if (bytes == text_bytes_) return unsent_logprobs_.size();
  return std::ranges::lower_bound(unsent_offsets_, bytes) - unsent_offsets_.begin();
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
  return sent + block_event("content_part.added", {{"part", content_part(index)}});
}

std::string ResponseFormat::fill_block(std::string_view piece) {
  if (is_search(blocks().back())) return "";  // its arguments come with the finished item
  const BlockKind kind = blocks().back().kind;
  if (kind == BlockKind::kText) {
    const auto count = static_cast<ptrdiff_t>(logprobs_before(blocks().size()));
    const JsonTree logprobs = chat_logprobs(std::span(unsent_logprobs_).first(count), names_);
    unsent_logprobs_.erase(unsent_logprobs_.begin(), unsent_logprobs_.begin() + count);
    unsent_offsets_.erase(unsent_offsets_.begin(), unsent_offsets_.begin() + count);
    return block_event("output_text.delta", {{"delta", piece}, {"logprobs", logprobs}});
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
    if (!is_search(block))
      sent = block_event("function_call_arguments.done",
                         {{"name", done["name"]}, {"arguments", block.text}});
  } else if (block.kind == BlockKind::kText) {
    sent = block_event("output_text.done", {{"text", block.text}, {"logprobs", JsonList{}}});
  } else {
    sent = block_event("reasoning_text.done", {{"text", block.text}});
  }
  if (block.kind != BlockKind::kCall) {
    sent += block_event("content_part.done", {{"part", content_part(index)}});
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
  if (shows_raw_messages_) {
    response.set("input_messages", raw_messages(*raw_prompt_))
        .set("output_messages", raw_messages(raw_reply_));
  }
  const Usage& used = usage();
  if (model_.reply_defaults.includes_timing) {
    response.set("metrics",
                 format_timing(summary()->timing, used.completion_tokens, is_streamed()));
  }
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

JsonTree ResponseFormat::raw_messages(std::span<const TokenId> tokens) const {
  JsonListWriter ids;
  for (const TokenId token : tokens) ids.add(token);
  JsonListWriter messages;
  messages.add(
      JsonObject{{"type", "raw_message_tokens"},
                 {"message", model_.tokenizer->decode(tokens, /*skip_special_tokens=*/false)},
                 {"tokens", ids.finish()}});
  return messages.finish();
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
  if (is_search(block)) {
    fields.set("type", "tool_search_call").set("call_id", block.call_id).set("execution", "client");
    fields.set("arguments", JsonTree::Text{is_filled ? block.text : "{}"});
    return fields;
  }
  if (block.kind == BlockKind::kCall) {
    fields.set("type", "function_call")
        .set("call_id", block.call_id)
        .set("name", block.call_name)
        .set("arguments", block.text);
    if (const auto found = forms_.namespaced.find(block.call_name);
        found != forms_.namespaced.end()) {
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
  if (is_filled) content.push_back(content_part(index));
  fields.set("content", std::move(content));
  return fields;
}

JsonTree ResponseFormat::content_part(size_t index) const {
  const Block& block = blocks()[index];
  if (block.kind == BlockKind::kReasoning) {
    return JsonObject{{"type", "reasoning_text"}, {"text", block.text}};
  }
  JsonTree part =
      JsonObject{{"type", "output_text"}, {"text", block.text}, {"annotations", JsonList{}}};
  if (!is_streamed() && !unsent_logprobs_.empty()) {
    const auto own = std::span(unsent_logprobs_)
                         .first(logprobs_before(index + 1))
                         .subspan(logprobs_before(index));
    part.set("logprobs", chat_logprobs(own, names_));
  }
  return part;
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
