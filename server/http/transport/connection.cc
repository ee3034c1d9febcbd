#include "server/http/transport/connection.h"

#include <boost/asio/post.hpp>

namespace outrider {

HttpConnection::HttpConnection(asio::ip::tcp::socket socket, asio::ssl::context* tls,
                               std::shared_ptr<ListenerState> listener)
    : listener_(std::move(listener)),
      channel_(std::move(socket), tls),
      timer_(channel_.executor()) {
  ++listener_->connections;
}

HttpConnection::~HttpConnection() {
  count_body_bytes(0);
  --listener_->connections;
}

void HttpConnection::start() {
  asio::post(channel_.executor(), [self = shared_from_this()] {
    self->await_request();
    self->watch_deadline();
    self->channel_.open([self] { self->read(); });
  });
}

void HttpConnection::await_request() {
  phase_ = Phase::kHead;
  framer_ = {};
  parsed_head_bytes_ = 0;
  parser_ = std::make_unique<RequestParser>();
  parser_->header_limit(listener_->limits.head_bytes);
  parser_->body_limit(listener_->limits.body_bytes);
  renew_deadline();
  if (std::exchange(is_input_paused_, false)) return on_input(0);
  parse();
}

void HttpConnection::read() {
  channel_.read_some(asio::buffer(arrived_), [this, self = shared_from_this()](
                                                 boost::system::error_code error, size_t bytes) {
    if (!error) return on_input(bytes);
    has_input_ended_ = true;
    if (phase_ != Phase::kFlushing) close();
  });
}

void HttpConnection::on_input(size_t bytes) {
  input_.append(arrived_.data(), bytes);
  parse();
  // What the parser leaves is a pipelined request, a refused body, or a chunk header without end.
  if (input_.size() > listener_->limits.head_bytes) {
    // The client may have the whole response before its last write is reported here.
    is_input_paused_ = phase_ == Phase::kFlushing && framer_.keeps_alive();
    if (is_input_paused_) return;
    input_.clear();
    framer_.close_afterwards();
    if (phase_ == Phase::kBody) refuse({400, "a chunk's header is too long"});
  }
  read();
}

void HttpConnection::parse() {
  while (!input_.empty() && (phase_ == Phase::kHead || phase_ == Phase::kBody)) {
    boost::system::error_code error;
    const size_t parsed = parser_->put(asio::buffer(input_), error);
    input_.erase(0, parsed);
    // Beast's own limit forgets the lines that earlier calls consumed.
    if (phase_ == Phase::kHead && (parsed_head_bytes_ += parsed) > listener_->limits.head_bytes) {
      error = beast::http::error::header_limit;
    }
    if (error == beast::http::error::need_more) return;
    if (error) return refuse(refusal_for(error, listener_->limits));
    if (phase_ == Phase::kHead) on_head();
    if (phase_ == Phase::kBody) on_body();
  }
}

void HttpConnection::on_head() {
  const HttpRequest head = head_of(*parser_);
  framer_ = ResponseFramer(*parser_, listener_->handler.common_headers(head));
  if (auto answer = listener_->handler.answer(head)) {
    if (!parser_->is_done()) framer_.close_afterwards();
    return respond(*std::move(answer));
  }
  phase_ = Phase::kBody;
  renew_deadline();
  if (expects_continue(*parser_)) send("HTTP/1.1 100 Continue\r\n\r\n");
}

void HttpConnection::on_body() {
  const auto body = parser_->get().body().cdata();
  if (!parser_->is_done()) {
    count_body_bytes(body.size());
    // Small requests go on, whatever the large ones hold.
    if (body.size() > listener_->limits.head_bytes &&
        listener_->arriving_body_bytes > listener_->limits.arriving_body_bytes) {
      refuse({429, "too many large requests are arriving at once"});
    }
    return;
  }
  HttpRequest request = head_of(*parser_);
  request.body.assign(static_cast<const char*>(body.data()), body.size());
  parser_.reset();
  count_body_bytes(0);
  phase_ = Phase::kResponding;
  source_ = listener_->handler.start(std::move(request), make_wake());
  pull();
}

void HttpConnection::count_body_bytes(size_t bytes) {
  const auto change = static_cast<ptrdiff_t>(bytes - std::exchange(counted_body_bytes_, bytes));
  listener_->arriving_body_bytes += change;
  if (change != 0 && listener_->on_arriving_bytes) listener_->on_arriving_bytes(change);
}

void HttpConnection::refuse(const HttpRefusal& refusal) {
  parser_.reset();
  count_body_bytes(0);
  framer_.close_afterwards();
  respond(listener_->handler.refuse(refusal.status, refusal.message));
}

HttpWake HttpConnection::make_wake() {
  return [listener = listener_, weak = weak_from_this()] {
    const std::shared_lock lock(listener->wake_mutex);
    std::shared_ptr<HttpConnection> self = listener->takes_wakes ? weak.lock() : nullptr;
    if (!self) return;
    const asio::any_io_executor executor = self->timer_.get_executor();
    // Moved, so that the caller's thread is never the one that destroys the source.
    asio::post(executor, [self = std::move(self)] { self->pull(); });
  };
}

void HttpConnection::pull() {
  if (source_ && !output_.empty() && source_->is_cut_off()) return close();
  if (phase_ != Phase::kResponding || !output_.empty()) return;
  renew_deadline();  // in case the source throws
  if (auto part = source_->next()) return respond(*std::move(part));
  deadline_ = Clock::time_point::max();  // the client is not to blame for this wait
}

void HttpConnection::respond(HttpPart part) {
  phase_ = part.is_last ? Phase::kFlushing : Phase::kResponding;
  if (!framer_.has_begun() && listener_->on_response) listener_->on_response(part.status);
  send(framer_.frame(std::move(part)));
}

void HttpConnection::send(std::string bytes) {
  if (!output_.empty()) {  // only behind a "100 Continue"
    queued_output_ += bytes;
    return;
  }
  output_ = std::move(bytes);
  written_bytes_ = 0;
  write();
}

void HttpConnection::write() {
  if (written_bytes_ == output_.size()) return on_sent();
  renew_deadline();
  channel_.write_some(
      asio::buffer(output_) + written_bytes_,
      [this, self = shared_from_this()](boost::system::error_code error, size_t bytes) {
        if (error) return close();
        written_bytes_ += bytes;
        write();
      });
}

void HttpConnection::on_sent() {
  std::string().swap(output_);  // gives its memory back
  if (!queued_output_.empty()) return send(std::exchange(queued_output_, {}));
  if (phase_ != Phase::kFlushing) return pull();
  source_.reset();
  if (has_input_ended_) return close();
  if (framer_.keeps_alive()) return await_request();
  phase_ = Phase::kLingering;
  channel_.stop_sending();
}

// Every deadline lies one patience ahead when it is set, so the timer need not follow each change.
void HttpConnection::watch_deadline() {
  timer_.expires_at(std::min(deadline_, Clock::now() + listener_->limits.patience));
  timer_.async_wait([weak = weak_from_this()](boost::system::error_code error) {
    const std::shared_ptr<HttpConnection> self = weak.lock();
    if (error || !self) return;
    if (Clock::now() >= self->deadline_) return self->close();
    self->watch_deadline();
  });
}

void HttpConnection::close() {
  phase_ = Phase::kClosed;
  source_.reset();
  channel_.close();
}

}  // namespace outrider
