#include "server/http/openai/reply_format.h"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <random>

#include "server/http/openai/logprobs.h"
#include "server/http/openai/responses.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

std::string make_reply_id(const ReplyOptions& options) {
  const char* prefix = options.kind == CompletionKind::kChat ? "chatcmpl-" : "cmpl-";
  if (!options.request_id.empty()) return prefix + options.request_id;
  std::random_device entropy;
  std::string id = prefix;
  for (int i = 0; i < 4; ++i) id += concat(std::hex, std::setw(8), std::setfill('0'), entropy());
  return id;
}

const char* object_name(const ReplyOptions& options) {
  if (options.kind == CompletionKind::kText) return "text_completion";
  return options.stream ? "chat.completion.chunk" : "chat.completion";
}

const char* origin_name(TokenOrigin origin) {
  if (origin == TokenOrigin::kDraft) return "draft";
  return origin == TokenOrigin::kCorrection ? "correction" : "target";
}

nlohmann::json finish_reason_of(const ChoiceDelta& delta) {
  if (!delta.summary) return nullptr;
  return delta.summary->finish == FinishReason::kStop ? "stop" : "length";
}

nlohmann::json format_speculation(const ChoiceDelta& delta, const std::vector<std::string>& texts) {
  nlohmann::json tokens = nlohmann::json::array();
  for (size_t i = 0; i < texts.size(); ++i) {
    tokens.push_back({{"text", texts[i]}, {"origin", origin_name(delta.origins[i])}});
  }
  nlohmann::json speculation = {{"tokens", std::move(tokens)},
                                {"steps", delta.usage.steps},
                                {"draft_tokens", delta.usage.draft_tokens},
                                {"accepted_tokens", delta.usage.accepted_tokens}};
  if (delta.summary) speculation["seed"] = delta.summary->seed;
  return speculation;
}

}  // namespace

ReplyFormat::ReplyFormat(ReplyOptions options, std::span<const Request> prompts,
                         int choices_per_prompt, const ServedModel& model)
    : options_(std::move(options)),
      model_(model),
      choices_per_prompt_(choices_per_prompt),
      id_(make_reply_id(options_)) {
  for (const Request& prompt : prompts) {
    Choice choice;
    if (model.tokenizer) {
      choice.detokenizer.emplace(*model.tokenizer, /*skip_special_tokens=*/true, prompt.prompt);
    }
    choices_.insert(choices_.end(), choices_per_prompt, choice);
  }
}

std::string ReplyFormat::event(const ChoiceDelta& delta) {
  nlohmann::json chunk = envelope(nlohmann::json::array({format_choice(delta)}));
  if (options_.include_usage) {
    chunk["usage"] = options_.continuous_usage_stats ? format_usage() : nlohmann::json();
  }
  return json_event(chunk);
}

std::string ReplyFormat::closing_events() const {
  if (!options_.include_usage) return kLastEvent;
  nlohmann::json chunk = envelope(nlohmann::json::array());
  chunk["usage"] = format_usage();
  return json_event(chunk) + kLastEvent;
}

HttpPart ReplyFormat::whole_response(ReplyBacklog backlog) {
  nlohmann::json choices = nlohmann::json::array();
  while (!backlog.empty()) {
    const ChoiceDelta delta = backlog.pop();
    choices[delta.index] = format_choice(delta);
  }
  nlohmann::json reply = envelope(std::move(choices));
  reply["usage"] = format_usage();
  return json_response(reply);
}

nlohmann::json ReplyFormat::envelope(nlohmann::json choices) const {
  return {{"id", id_},
          {"object", object_name(options_)},
          {"created", created_},
          {"model", model_.name},
          {"choices", std::move(choices)}};
}

nlohmann::json ReplyFormat::format_choice(const ChoiceDelta& delta) {
  const bool is_chat = options_.kind == CompletionKind::kChat;
  const bool is_first = !std::exchange(choices_[delta.index].has_begun, true);
  choices_[delta.index].usage = delta.usage;
  nlohmann::json choice = {
      {"index", delta.index}, {"logprobs", nullptr}, {"finish_reason", finish_reason_of(delta)}};
  if (is_chat) {
    nlohmann::json& message = choice[options_.stream ? "delta" : "message"];
    message["content"] = delta.text;
    if (is_first) message["role"] = "assistant";
  } else {
    choice["text"] = delta.text;
  }
  if (options_.return_token_ids) choice["token_ids"] = delta.tokens;
  if (!options_.logprobs && !options_.return_speculation) return choice;

  const Pieces pieces = decode_pieces(delta);
  if (options_.logprobs) {
    const Tokenizer* tokenizer = model_.tokenizer.get();
    choice["logprobs"] = is_chat ? chat_logprobs(delta.logprobs, tokenizer)
                                 : text_logprobs(delta.logprobs, pieces.offsets, tokenizer);
  }
  if (options_.return_speculation) choice["speculation"] = format_speculation(delta, pieces.texts);
  return choice;
}

// A prompt counts once, however many choices continue it.
nlohmann::json ReplyFormat::format_usage() const {
  Usage total;
  for (size_t first = 0; first < choices_.size(); first += choices_per_prompt_) {
    int prompt_tokens = 0;
    for (const Choice& choice : std::span(choices_).subspan(first, choices_per_prompt_)) {
      prompt_tokens = std::max(prompt_tokens, choice.usage.prompt_tokens);  // 0 until it begins
      total.completion_tokens += choice.usage.completion_tokens;
      total.draft_tokens += choice.usage.draft_tokens;
      total.accepted_tokens += choice.usage.accepted_tokens;
    }
    total.prompt_tokens += prompt_tokens;
    total.cached_tokens += choices_[first].usage.cached_tokens;
  }
  return {{"prompt_tokens", total.prompt_tokens},
          {"completion_tokens", total.completion_tokens},
          {"total_tokens", total.prompt_tokens + total.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", total.cached_tokens}}},
          {"completion_tokens_details",
           {{"accepted_prediction_tokens", total.accepted_tokens},
            {"rejected_prediction_tokens", total.draft_tokens - total.accepted_tokens}}}};
}

ReplyFormat::Pieces ReplyFormat::decode_pieces(const ChoiceDelta& delta) {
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
