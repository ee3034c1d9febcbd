#pragma once

#include <atomic>
#include <boost/asio/steady_timer.hpp>
#include <memory>
#include <shared_mutex>

#include "server/http/transport/channel.h"
#include "server/http/transport/framing.h"

namespace outrider {

// What the connections of one listener share. Wakes keep it beyond the listener's end.
struct ListenerState {
  HttpHandler& handler;
  HttpLimits limits;
  std::function<void(int status)> on_response;
  std::function<void(ptrdiff_t change)> on_arriving_bytes;
  std::atomic<int> connections = 0;
  std::atomic<size_t> arriving_body_bytes = 0;
  std::shared_mutex wake_mutex;
  bool takes_wakes = true;  // under wake_mutex; false before the executor is destroyed
};

// One client's requests, answered in turn. It runs on its socket's strand, and lives while a read
// or write is under way. It reads even while it responds, so that it sees the client leave.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(asio::ip::tcp::socket socket, asio::ssl::context* tls,
                 std::shared_ptr<ListenerState> listener);
  ~HttpConnection();

  void start();

 private:
  using Clock = std::chrono::steady_clock;

  enum class Phase : uint8_t {
    kHead,
    kBody,
    kResponding,
    kFlushing,   // the response's last part is being written
    kLingering,  // until the client closes: with its bytes unread, TCP would reset the response
    kClosed,
  };

  void await_request();
  void read();
  void on_input(size_t bytes);
  void parse();
  void on_head();
  void on_body();
  void count_body_bytes(size_t bytes);
  void refuse(const HttpRefusal& refusal);

  HttpWake make_wake();
  void pull();
  void respond(HttpPart part);
  void send(std::string bytes);
  void write();
  void on_sent();

  void renew_deadline() { deadline_ = Clock::now() + listener_->limits.patience; }
  void watch_deadline();
  void close();

  std::shared_ptr<ListenerState> listener_;
  ByteChannel channel_;
  asio::steady_timer timer_;
  Clock::time_point deadline_;
  Phase phase_ = Phase::kHead;
  bool has_input_ended_ = false;
  bool is_input_paused_ = false;  // until the response is out

  std::array<char, 8192> arrived_;
  std::string input_;  // not yet parsed
  std::unique_ptr<RequestParser> parser_;
  size_t parsed_head_bytes_ = 0;
  size_t counted_body_bytes_ = 0;

  std::shared_ptr<HttpSource> source_;
  ResponseFramer framer_;
  std::string output_;  // empty unless a write is under way
  size_t written_bytes_ = 0;
  std::string queued_output_;
};

}  // namespace outrider
