#include "server/http/openai/backlog.h"

namespace outrider {
namespace {

TokenOrigin origin_of(const ReplyChunk& step, int position) {
  if (position < step.accepted_tokens) return TokenOrigin::kDraft;
  return position < step.draft_tokens ? TokenOrigin::kCorrection : TokenOrigin::kTarget;
}

}  // namespace

void ReplyBacklog::push(int index, const ReplyChunk& chunk) {
  ChoiceDelta*& delta = newest_[index];
  if (delta == nullptr || delta->tokens.size() >= delta_tokens_) {
    delta = &deltas_.emplace_back(ChoiceDelta{.index = index});
  }
  delta->text += chunk.text;
  delta->tokens.insert(delta->tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
  for (int i = 0; i < std::ssize(chunk.tokens); ++i) delta->origins.push_back(origin_of(chunk, i));
  delta->logprobs.insert(delta->logprobs.end(), chunk.logprobs.begin(), chunk.logprobs.end());
  delta->usage = chunk.usage;
  delta->summary = chunk.summary;
  tokens_ += chunk.tokens.size();
}

ChoiceDelta ReplyBacklog::pop() {
  ChoiceDelta*& newest = newest_[deltas_.front().index];
  if (newest == &deltas_.front()) newest = nullptr;
  ChoiceDelta oldest = std::move(deltas_.front());
  deltas_.pop_front();
  tokens_ -= oldest.tokens.size();
  return oldest;
}

}  // namespace outrider
