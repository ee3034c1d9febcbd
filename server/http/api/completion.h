#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/http/api/endpoint.h"
#include "server/http/api/unknown_fields.h"
#include "server/http/transport/handler.h"
#include "server/request/request_service.h"

namespace outrider {

// What all calls share. It must outlive them.
struct ApiContext {
  RequestService& service;
  UnknownFields unknown_fields;
  TaskQueue formatter;  // writes long replies, and ends the choices after an error
};

// One POST, from its body to its last part. Destruction cancels its choices. The status goes out
// with the first token, so that a stream can still be refused. The request path pushes chunks into
// `backlog_` through receive(), and the connection pulls formatted parts through next(). If next()
// finds nothing, `wake_` tells the connection when to ask again. Long parts are formatted on the
// formatter's thread.
class Completion final : public HttpSource, public std::enable_shared_from_this<Completion> {
 public:
  Completion(ApiContext& context, const ApiEndpoint& endpoint, HttpWake wake);

  // `header_id` stands for the body's request_id if that is missing.
  void start(std::string body, std::string header_id = "");
  std::optional<HttpPart> next() override;
  bool is_cut_off() const override { return is_cut_off_; }

 private:
  std::function<void()> as_task(std::function<void()> work);
  ApiCall read(std::string_view text, const std::string& header_id) const;
  void submit(ApiCall call);
  void receive(const ReplyChunk& chunk);
  void check_limits();
  void cancel_after_error();
  void cut_off(const Error& cause);
  size_t held_tokens(const SharedTokens& prompt, size_t reply_tokens) const;
  void update(const std::function<void()>& change);
  void abort(const std::exception& cause);

  // These take over the lock of mutex_, so that no sink has to wait while they format.
  std::optional<HttpPart> next_events(std::unique_lock<std::mutex> lock);
  std::optional<HttpPart> next_whole(std::unique_lock<std::mutex> lock);
  std::optional<HttpPart> format(std::unique_lock<std::mutex> lock, size_t tokens,
                                 std::function<HttpPart()> write);

  ApiContext& context_;
  const ApiEndpoint endpoint_;
  HttpWake wake_;
  // Set before the first choice is submitted.
  std::unique_ptr<ReplyFormat> format_;
  bool is_streamed_ = false;
  size_t reply_weight_ = 1;   // what a reply holds for each token: it, and its alternatives
  size_t scored_weight_ = 0;  // likewise for a token of the prompt
  size_t echoed_weight_ = 0;
  size_t least_reply_tokens_ = 0;  // of each choice, if the reply is sent whole
  size_t context_tokens_ = 0;

  std::mutex mutex_;
  bool is_awaited_ = false;    // next() found nothing, and has not been woken since
  bool is_submitted_ = false;  // ticket_ is set
  bool has_begun_ = false;     // the response has its status
  bool is_formatting_ = false;
  size_t untaken_choices_ = 0;  // by the engine
  size_t open_choices_ = 0;
  size_t prompt_tokens_ = 0;   // of all choices
  size_t certain_tokens_ = 0;  // that the choices so far are sure to leave unsent
  ReplyBacklog backlog_;
  std::optional<HttpPart> formatted_;
  std::optional<ApiError> error_;

  size_t tokens_in_flight_ = 0;  // of the part that the connection is sending

  std::atomic<bool> is_cut_off_ = false;
  UnreadReplies::Share unread_;
  Ticket ticket_;  // last, so that no sink runs while the rest is destroyed
};

}  // namespace outrider
