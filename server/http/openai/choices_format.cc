#include "server/http/openai/choices_format.h"

#include <algorithm>
#include <utility>

#include "server/http/api/parts.h"
#include "server/http/openai/errors.h"
#include "server/http/openai/timing.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

constexpr const char* kLastEvent = "data: [DONE]\n\n";

const char* object_name(const ChoicesOptions& options) {
  if (!options.is_chat) return "text_completion";
  return options.stream ? "chat.completion.chunk" : "chat.completion";
}

const char* origin_name(TokenOrigin origin) {
  if (origin == TokenOrigin::kDraft) return "draft";
  return origin == TokenOrigin::kCorrection ? "correction" : "target";
}

JsonTree finish_reason_of(const ChoiceDelta& delta) {
  if (!delta.summary) return nullptr;
  if (delta.summary->awaits_tools) return "tool_calls";
  return delta.summary->finish == FinishReason::kStop ? "stop" : "length";
}

JsonTree id_list(std::span<const TokenId> tokens) {
  JsonListWriter list;
  for (const TokenId token : tokens) list.add(token);
  return list.finish();
}

JsonTree format_speculation(const ChoiceDelta& delta, const std::vector<std::string>& texts) {
  JsonListWriter tokens;
  for (size_t i = 0; i < texts.size(); ++i) {
    tokens.add(JsonObject{{"text", texts[i]}, {"origin", origin_name(delta.origins[i])}});
  }
  JsonTree speculation = JsonObject{{"tokens", tokens.finish()},
                                    {"steps", delta.usage.steps},
                                    {"draft_tokens", delta.usage.draft_tokens},
                                    {"accepted_tokens", delta.usage.accepted_tokens},
                                    {"reasoning_tokens", delta.usage.reasoning_tokens}};
  if (delta.summary) speculation.set("seed", delta.summary->seed);
  return speculation;
}

}  // namespace

ChoicesFormat::ChoicesFormat(const ChoicesOptions& options, const GenerationRequest& request,
                             const ServedModel& model)
    : options_(options),
      model_(model),
      names_{model.tokenizer.get(), options.names_tokens_by_id},
      begins_text_(options.is_chat && request.starts_turn()),
      choices_per_prompt_(request.choices),
      id_(options.is_chat ? "chatcmpl-" : "cmpl-"),
      choices_(request.replies()) {
  id_ = request.request_id.empty() ? random_id(id_) : id_ + request.request_id;
  if (!options.echo) return;
  for (const Prompt& prompt : request.prompts) {
    std::string& echoed = prompt_texts_.emplace_back();
    const auto* text = std::get_if<std::string>(&prompt);
    if (text != nullptr && !request.truncate_prompt_tokens) echoed = *text;
    const auto* chat = std::get_if<Chat>(&prompt);
    if (chat != nullptr && !chat->empty() && chat->back().role == "assistant")
      echoed = chat->back().content;
  }
}

std::string ChoicesFormat::events(const ChoiceDelta& delta) {
  std::string sent;
  // OpenAI's stream helper needs the choices to make their first appearance in order.
  if (options_.is_chat && choices_.size() > 1 && !choices_.front().has_begun) {
    for (int index = 0; index < std::ssize(choices_); ++index) sent += event({.index = index});
  }
  return sent + event(delta);
}

std::string ChoicesFormat::event(const ChoiceDelta& delta) {
  JsonTree chunk = envelope();
  JsonList choices;
  choices.push_back(format_choice(delta));
  chunk.set("choices", std::move(choices));
  if (options_.is_chat && delta.prompt && !std::exchange(has_written_prompt_, true)) {
    add_prompt_fields(delta, chunk);
  }
  if (options_.include_usage) {
    chunk.set("usage", options_.continuous_usage_stats ? format_usage() : JsonTree());
  }
  return json_event(chunk);
}

std::string ChoicesFormat::closing_events() {
  if (!options_.include_usage) return kLastEvent;
  return json_event(with_totals(envelope().set("choices", JsonList{}))) + kLastEvent;
}

std::string ChoicesFormat::error_events(const ApiError& error) {
  return json_event(openai_error(error)) + kLastEvent;
}

JsonTree ChoicesFormat::whole(ReplyBacklog backlog) {
  JsonTree reply = envelope();
  JsonList choices(choices_.size());
  while (!backlog.empty()) {
    const ChoiceDelta delta = backlog.pop();
    choices[delta.index] = format_choice(delta);
    if (options_.is_chat && delta.index == 0) add_prompt_fields(delta, reply);
  }
  reply.set("choices", std::move(choices));
  return with_totals(std::move(reply));
}

JsonTree ChoicesFormat::with_totals(JsonTree reply) const {
  reply.set("usage", format_usage());
  if (model_.reply_defaults.includes_timing && choices_.size() == 1) {
    reply.set("metrics", format_timing(choices_[0].timing, choices_[0].usage.completion_tokens,
                                       options_.stream));
  }
  return reply;
}

JsonTree ChoicesFormat::envelope() const {
  return JsonObject{{"id", id_},
                    {"object", object_name(options_)},
                    {"created", int64_t{created_}},
                    {"model", model_.name},
                    {"system_fingerprint", model_.fingerprint}};
}

JsonTree ChoicesFormat::format_choice(const ChoiceDelta& delta) {
  Choice& state = choices_[delta.index];
  state.usage = delta.usage;
  if (delta.summary) state.timing = delta.summary->timing;
  if (delta.prompt && model_.tokenizer) {
    const std::span<const TokenId> prompt = *delta.prompt;
    state.detokenizer.emplace(*model_.tokenizer, /*skip_special_tokens=*/true,
                              begins_text_ ? prompt.first(0) : prompt);
  }
  JsonTree choice = JsonObject{{"index", delta.index}};
  TextLogprobs text_logprobs(names_, options_.logprobs.value_or(0));
  if (options_.is_chat) {
    choice.set(options_.stream ? "delta" : "message", format_message(delta));
  } else {
    choice.set("text", echo_prompt(delta, text_logprobs) + delta.text);
    if (delta.prompt) add_prompt_fields(delta, choice);
  }
  choice.set("logprobs", nullptr).set("finish_reason", finish_reason_of(delta));
  if (options_.return_token_ids) choice.set("token_ids", id_list(delta.tokens));
  if (!options_.return_token_ids && !options_.stream) choice.set("token_ids", nullptr);
  if (!options_.logprobs && !options_.return_speculation) return choice;

  const Pieces pieces = decode_pieces(delta);
  if (options_.logprobs && options_.is_chat) {
    JsonTree logprobs = JsonObject{};
    logprobs.set("content", chat_logprobs(delta.logprobs, names_, options_.lists_chosen_token));
    choice.set("logprobs", std::move(logprobs));
  } else if (options_.logprobs) {
    for (size_t i = 0; i < delta.logprobs.size(); ++i) {
      text_logprobs.add(delta.logprobs[i], pieces.offsets[i]);
    }
    choice.set("logprobs", text_logprobs.finish());
  }
  if (options_.return_speculation) {
    choice.set("speculation", format_speculation(delta, pieces.texts));
  }
  return choice;
}

JsonTree ChoicesFormat::format_message(const ChoiceDelta& delta) {
  Choice& state = choices_[delta.index];
  JsonTree message = JsonObject{};
  const bool is_first = !std::exchange(state.has_begun, true);
  if (is_first) message.set("role", "assistant");
  const std::string text = (is_first && options_.echo ? prompt_texts_[0] : "") + delta.text;
  const bool has_only_calls = !options_.stream && text.empty() && !delta.tool_calls.empty();
  message.set("content", has_only_calls ? JsonTree() : JsonTree(text));
  if (!options_.stream) message.set("reasoning", nullptr);
  if (options_.include_reasoning && !delta.reasoning.empty()) {
    message.set("reasoning", delta.reasoning).set("reasoning_content", delta.reasoning);
  }
  JsonList calls;
  for (const ToolCall& call : delta.tool_calls) {
    JsonTree& entry = calls.emplace_back(
        JsonObject{{"id", call.id},
                   {"type", "function"},
                   {"function", JsonObject{{"name", call.name}, {"arguments", call.arguments}}}});
    if (options_.stream) entry.set("index", state.tool_calls++);
  }
  if (!calls.empty()) message.set("tool_calls", std::move(calls));
  return message;
}

void ChoicesFormat::add_prompt_fields(const ChoiceDelta& delta, JsonTree& object) const {
  // Programs that were written for vLLM read these whether or not they asked for them.
  if (!options_.stream) object.set("prompt_token_ids", nullptr).set("prompt_logprobs", nullptr);
  if (options_.return_token_ids) object.set("prompt_token_ids", id_list(*delta.prompt));
  if (options_.prompt_logprobs) {
    object.set("prompt_logprobs",
               prompt_logprobs_list(delta.prompt_logprobs, *options_.prompt_logprobs, names_));
  }
}

// Returns the prompt's text, if the delta is to begin with it, and adds its tokens to `logprobs`.
std::string ChoicesFormat::echo_prompt(const ChoiceDelta& delta, TextLogprobs& logprobs) {
  if (!options_.echo || !delta.prompt) return "";
  const std::vector<TokenId>& tokens = *delta.prompt;
  const Tokenizer* tokenizer = model_.tokenizer.get();
  std::string text = prompt_texts_[delta.index / choices_per_prompt_];
  std::optional<Detokenizer> decoder;
  if (tokenizer != nullptr) {
    if (text.empty()) text = tokenizer->decode(tokens, /*skip_special_tokens=*/false);
    decoder.emplace(*tokenizer, /*skip_special_tokens=*/false);
  }
  const auto length = static_cast<size_t>(count_characters(text));
  choices_[delta.index].characters = length;
  if (!options_.logprobs) return text;

  size_t offset = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i == 0) {
      logprobs.add_unscored(tokens[i], offset);
    } else {
      logprobs.add(delta.prompt_logprobs.at(i - 1), offset);
    }
    if (!decoder) continue;
    // The tokenizer may have put a token in front that the text does not have.
    const bool is_added = offset == 0 && tokenizer->is_special(tokens[i]) &&
                          !text.starts_with(tokenizer->bytes(tokens[i]));
    if (!is_added) offset = std::min(length, offset + count_characters(decoder->push(tokens[i])));
  }
  return text;
}

// A prompt counts once, however many choices continue it.
JsonTree ChoicesFormat::format_usage() const {
  Usage total;
  for (size_t first = 0; first < choices_.size(); first += choices_per_prompt_) {
    int prompt_tokens = 0;
    for (const Choice& choice : std::span(choices_).subspan(first, choices_per_prompt_)) {
      prompt_tokens = std::max(prompt_tokens, choice.usage.prompt_tokens);  // 0 until it begins
      total.completion_tokens += choice.usage.completion_tokens;
      total.reasoning_tokens += choice.usage.reasoning_tokens;
      total.draft_tokens += choice.usage.draft_tokens;
      total.accepted_tokens += choice.usage.accepted_tokens;
    }
    total.prompt_tokens += prompt_tokens;
    total.cached_tokens += choices_[first].usage.cached_tokens;
  }
  return JsonObject{
      {"prompt_tokens", total.prompt_tokens},
      {"completion_tokens", total.completion_tokens},
      {"total_tokens", total.prompt_tokens + total.completion_tokens},
      {"prompt_tokens_details", JsonObject{{"cached_tokens", total.cached_tokens}}},
      {"completion_tokens_details",
       JsonObject{{"reasoning_tokens", total.reasoning_tokens},
                  {"accepted_prediction_tokens", total.accepted_tokens},
                  {"rejected_prediction_tokens", total.draft_tokens - total.accepted_tokens}}}};
}

ChoicesFormat::Pieces ChoicesFormat::decode_pieces(const ChoiceDelta& delta) {
  Choice& choice = choices_[delta.index];
  Pieces pieces;
  for (const TokenId token : delta.tokens) {
    pieces.texts.push_back(choice.detokenizer ? choice.detokenizer->push(token) : "");
    pieces.offsets.push_back(choice.characters);
    choice.characters += count_characters(pieces.texts.back());
  }
  if (delta.summary && choice.detokenizer && !pieces.texts.empty()) {
    pieces.texts.back() += choice.detokenizer->flush();
  }
  return pieces;
}

}  // namespace outrider
