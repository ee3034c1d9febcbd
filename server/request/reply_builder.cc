#include "server/request/reply_builder.h"

#include <algorithm>

namespace outrider {

ReplyBuilder::ReplyBuilder(const Request& request, const std::vector<std::string>& stops,
                           const Tokenizer* tokenizer, const ReplySyntax& syntax)
    : matcher_(stops),
      parser_(ReplyParser::make(syntax, tokenizer)),
      min_tokens_(request.sampling.min_tokens),
      reasoning_budget_(syntax.reasoning_budget),
      seed_(request.sampling.seed),
      usage_{.prompt_tokens = static_cast<int>(request.prompt.size())} {
  if (tokenizer != nullptr) {
    const std::span<const TokenId> prompt = request.prompt;
    detokenizer_.emplace(*tokenizer, /*skip_special_tokens=*/true,
                         syntax.begins_text ? prompt.first(0) : prompt);
  }
  for (const std::string& stop : stops) {
    if (const auto token = special_token(stop, tokenizer)) special_stops_.emplace(*token, stop);
  }
}

ReplyChunk ReplyBuilder::push(Output output) {
  ReplyChunk chunk{.prompt_logprobs = std::move(output.prompt_logprobs)};
  size_t kept = 0;
  while (kept < output.tokens.size() && !has_stopped() && !is_over_budget()) {
    const TokenId token = output.tokens[kept++];
    add_token(token, output.finish == FinishReason::kStop && kept == output.tokens.size(), chunk);
  }
  const Usage before = usage_;
  count_step(output, static_cast<int>(kept));
  chunk.accepted_tokens = usage_.accepted_tokens - before.accepted_tokens;
  chunk.draft_tokens = usage_.draft_tokens - before.draft_tokens;
  usage_.cached_tokens = output.cached_tokens;
  chunk.usage = usage_;
  chunk.tokens = std::move(output.tokens);
  chunk.tokens.resize(kept);
  chunk.logprobs = std::move(output.logprobs);
  if (chunk.logprobs.size() > kept) chunk.logprobs.resize(kept);

  const bool ends = output.finish || is_over_budget();
  if (ends && detokenizer_ && !has_stopped()) add_text(detokenizer_->flush(), chunk);
  if (has_stopped()) {
    chunk.summary = finish(FinishReason::kStop, chunk);
  } else if (is_over_budget()) {
    chunk.summary = finish(FinishReason::kLength, chunk);
  } else if (output.error) {
    chunk.error = *output.error;
  } else if (output.finish) {
    chunk.summary = finish(*output.finish, chunk);
  }
  text_bytes_ += chunk.text.size();
  return chunk;
}

bool ReplyBuilder::is_over_budget() const {
  return reasoning_budget_ && parser_->is_reasoning() &&
         usage_.reasoning_tokens >= *reasoning_budget_;
}

void ReplyBuilder::add_token(TokenId token, bool is_stop_token, ReplyChunk& chunk) {
  ++usage_.completion_tokens;
  const auto is_reasoning = [this] { return parser_->is_reasoning() || parser_->is_in_header(); };
  TokenPlace place{is_reasoning(), text_bytes_ + chunk.text.size()};
  if (const auto stop = special_stops_.find(token); stop != special_stops_.end()) {
    if (usage_.completion_tokens > min_tokens_) stop_string_ = stop->second;
  }
  if (detokenizer_ && !is_stop_token && stop_string_.empty()) {
    // A character that is unfinished at a marker belongs to the text before it.
    const std::string code = parser_->marker_code(token);
    add_text(code.empty() ? detokenizer_->push(token) : detokenizer_->flush() + code, chunk);
  }
  place.is_reasoning |= is_reasoning();  // the markers on both sides count too
  usage_.reasoning_tokens += place.is_reasoning ? 1 : 0;
  chunk.places.push_back(place);
}

// As in vLLM, a stop string counts if a token after the first min_tokens completes it.
void ReplyBuilder::add_text(const std::string& text, ReplyChunk& chunk) {
  if (parser_->is_in_header()) return parser_->push(matcher_.flush() + text, chunk);
  parser_->push(matcher_.push(text, /*may_stop=*/usage_.completion_tokens > min_tokens_), chunk);
  if (matcher_.stopped()) stop_string_ = matcher_.stop();
}

Summary ReplyBuilder::finish(FinishReason reason, ReplyChunk& chunk) {
  parser_->push(matcher_.flush(), chunk);
  parser_->finish(chunk);
  return {.finish = reason,
          .seed = seed_,
          .awaits_tools = reason == FinishReason::kStop && parser_->has_called(),
          .stop_string = stop_string_};
}

// Drafts beyond a cut count neither as proposed nor as accepted.
void ReplyBuilder::count_step(const Output& output, int kept_tokens) {
  if (kept_tokens == 0) return;
  const bool was_cut = kept_tokens < static_cast<int>(output.tokens.size());
  ++usage_.steps;
  usage_.draft_tokens += was_cut ? std::min(output.draft_tokens, kept_tokens) : output.draft_tokens;
  usage_.accepted_tokens += std::min(output.accepted_tokens, kept_tokens);
}

}  // namespace outrider
