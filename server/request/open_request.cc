#include "server/request/open_request.h"

#include <utility>

namespace outrider {

void OpenRequest::submit(Request request, SharedTokens prompt, std::unique_ptr<ReplyBuilder> reply,
                         Engine& engine, TaskQueue& delivery) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  reply_ = std::move(reply);
  OutputSink hand_over = [self = shared_from_this(), &delivery](Output output) {
    delivery.post(
        [self, posted = std::move(output)]() mutable { self->deliver(std::move(posted)); });
  };
  handle_ = engine.submit(std::move(request), std::move(hand_over));
  engine_ = &engine;
  meter_.start(static_cast<int>(prompt->size()));
  sink_({.index = index_, .prompt = std::move(prompt)});
}

void OpenRequest::withdraw() {
  const std::lock_guard lock(mutex_);
  end();
}

void OpenRequest::cancel() {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  end();
  meter_.count_cancellation();
}

void OpenRequest::abort(const std::exception& cause) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  end();
  const ReplyChunk chunk{.index = index_, .error = as_error(cause)};
  record(chunk);
  sink_(chunk);
}

void OpenRequest::deliver(Output output) {
  try {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    if (output.finish || output.error) engine_ = nullptr;
    meter_.observe_start(output.first_started, output.cached_tokens);
    ReplyChunk chunk = reply_->push(std::move(output));
    chunk.index = index_;
    // First, so that a client who has seen the last chunk may use its request_id again.
    if (chunk.is_last()) end();
    record(chunk);
    if (chunk.summary) chunk.summary->timing = meter_.timing();
    sink_(chunk);
  } catch (const std::exception& cause) {
    abort(cause);
  }
}

void OpenRequest::record(const ReplyChunk& chunk) {
  meter_.observe({.tokens = static_cast<int>(chunk.tokens.size()),
                  .draft_tokens = chunk.draft_tokens,
                  .accepted_tokens = chunk.accepted_tokens,
                  .has_content = !chunk.text.empty() || !chunk.tool_calls.empty()});
  if (chunk.summary) meter_.count_finish(chunk.summary->finish);
  if (chunk.error) meter_.count_error(chunk.error->code());
}

void OpenRequest::end() {
  ended_ = true;
  if (engine_ != nullptr) std::exchange(engine_, nullptr)->cancel(handle_);
}

RequestError as_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const RequestError*>(&exception)) return *error;
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? *error : Error(ErrorCode::kInternal, exception.what());
}

}  // namespace outrider
