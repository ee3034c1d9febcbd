#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/http/openai/errors.h"
#include "server/http/openai/reply_format.h"
#include "server/request/request_service.h"

namespace outrider {

// One POST to a completions endpoint, from its body to its last part. Destruction cancels its
// choices. The status goes out with the first token, so that a stream can still be refused.
class Completion final : public HttpSource, public std::enable_shared_from_this<Completion> {
 public:
  // `formatter` writes long replies that are not streamed, and ends the choices after an error.
  Completion(RequestService& service, TaskQueue& formatter, HttpWake wake)
      : service_(service), formatter_(formatter), wake_(std::move(wake)) {}

  void start(CompletionKind kind, std::string body);
  std::optional<HttpPart> next() override;

 private:
  std::function<void()> as_task(std::function<void()> work);
  void submit(CompletionRequest request);
  void receive(int index, const ReplyChunk& chunk);
  void update(const std::function<void()>& change);
  void abort(const std::exception& cause);

  // These take over the lock of mutex_, so that no sink has to wait while they format.
  std::optional<HttpPart> next_events(std::unique_lock<std::mutex> lock);
  std::optional<HttpPart> next_whole(std::unique_lock<std::mutex> lock);
  size_t unsent_tokens() const { return backlog_.tokens() * (1 + options_.logprobs.value_or(0)); }

  RequestService& service_;
  TaskQueue& formatter_;
  HttpWake wake_;
  // Set before the first choice is submitted.
  ReplyOptions options_;
  std::unique_ptr<ReplyFormat> format_;
  bool has_begun_ = false;  // the response has its status

  std::mutex mutex_;
  bool is_awaited_ = false;  // next() found nothing, and has not been woken since
  bool is_submitted_ = false;
  size_t open_choices_ = 0;
  ReplyBacklog backlog_;
  std::optional<HttpPart> whole_response_;
  std::optional<ApiError> error_;

  std::vector<Ticket> tickets_;  // last, so that no sink runs while the rest is destroyed
};

}  // namespace outrider
