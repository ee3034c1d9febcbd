#include "server/http/api/backlog.h"

#include <utility>

namespace outrider {
namespace {

TokenOrigin origin_of(const ReplyChunk& step, int position) {
  if (position < step.accepted_tokens) return TokenOrigin::kDraft;
  return position < step.draft_tokens ? TokenOrigin::kCorrection : TokenOrigin::kTarget;
}

}  // namespace

void ReplyBacklog::push(const ReplyChunk& chunk) {
  ChoiceDelta& opening = openings_[chunk.index];
  if (chunk.prompt) opening.prompt = chunk.prompt;
  opening.prompt_logprobs.insert(opening.prompt_logprobs.end(), chunk.prompt_logprobs.begin(),
                                 chunk.prompt_logprobs.end());
  if (chunk.tokens.empty() && !chunk.summary) return;

  ChoiceDelta*& delta = newest_[chunk.index];
  if (delta == nullptr || delta->tokens.size() >= delta_tokens_) {
    delta = &deltas_.emplace_back(std::exchange(opening, {}));
    delta->index = chunk.index;
  }
  delta->append(chunk);
  delta->tokens.insert(delta->tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
  for (int i = 0; i < std::ssize(chunk.tokens); ++i) delta->origins.push_back(origin_of(chunk, i));
  delta->logprobs.insert(delta->logprobs.end(), chunk.logprobs.begin(), chunk.logprobs.end());
  if (!chunk.logprobs.empty()) {
    delta->places.insert(delta->places.end(), chunk.places.begin(), chunk.places.end());
  }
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
