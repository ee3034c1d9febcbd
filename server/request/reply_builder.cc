#include "server/request/reply_builder.h"

#include <algorithm>

namespace outrider {

ReplyBuilder::ReplyBuilder(const Request& request, std::vector<std::string> stops,
                           const Tokenizer* tokenizer)
    : matcher_(std::move(stops)),
      min_tokens_(request.sampling.min_tokens),
      seed_(request.sampling.seed),
      usage_{.prompt_tokens = static_cast<int>(request.prompt.size())} {
  if (tokenizer != nullptr) {
    detokenizer_.emplace(*tokenizer, /*skip_special_tokens=*/true, request.prompt);
  }
}

ReplyChunk ReplyBuilder::push(Output output) {
  ReplyChunk chunk;
  size_t kept = 0;
  while (kept < output.tokens.size() && !matcher_.stopped()) {
    const TokenId token = output.tokens[kept++];
    ++usage_.completion_tokens;
    const bool is_stop_token = output.finish == FinishReason::kStop && kept == output.tokens.size();
    if (detokenizer_ && !is_stop_token) chunk.text += match(detokenizer_->push(token));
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

  if (output.finish && detokenizer_ && !matcher_.stopped()) {
    chunk.text += match(detokenizer_->flush());
    if (!matcher_.stopped()) chunk.text += matcher_.flush();
  }
  if (matcher_.stopped()) {
    chunk.summary = {FinishReason::kStop, seed_};
  } else if (output.error) {
    chunk.error = std::move(output.error);
  } else if (output.finish) {
    chunk.summary = {*output.finish, seed_};
  }
  return chunk;
}

// As in vLLM, a stop string counts if a token after the first min_tokens completes it.
std::string ReplyBuilder::match(const std::string& text) {
  return matcher_.push(text, /*may_stop=*/usage_.completion_tokens > min_tokens_);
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
