// The limits that are too long or too large to reach in a real server.

#include "server/http/transport/listener.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <future>
#include <thread>

#include "distributed/socket.h"
#include "tests/server/fake_engine.h"

namespace outrider {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortPatience(50);

// Sends without end, or else nothing until it is released. That cuts off one that sends.
class ScriptedSource final : public HttpSource {
 public:
  ScriptedSource(bool floods, HttpWake wake) : floods_(floods), wake_(std::move(wake)) {}

  std::optional<HttpPart> next() override {
    if (floods_) return HttpPart{.body = std::string(1 << 16, 'x'), .is_last = false};
    return is_released_ ? std::optional(HttpPart()) : std::nullopt;
  }

  bool is_cut_off() const override { return floods_ && is_released_; }

  void release() {
    is_released_ = true;
    wake_();
  }

 private:
  bool floods_;
  HttpWake wake_;
  std::atomic<bool> is_released_ = false;
};

class TestClient {
 public:
  TestClient(int port, const std::string& bytes) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    ensure(
        connect(socket_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
        "cannot connect");
    send(bytes);
  }

  // False once the server has closed the connection.
  bool send(const std::string& bytes) {
    return ::send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
  }

  // "closed" or "silent", if no response comes.
  std::string status(milliseconds patience = kPatience) {
    pollfd readable{.fd = socket_.number(), .events = POLLIN};
    if (poll(&readable, 1, patience.count()) == 0) return "silent";
    std::string head(1024, '\0');
    if (recv(socket_.number(), head.data(), head.size(), 0) <= 0) return "closed";
    return head.substr(head.find(' ') + 1, 3);
  }

 private:
  Descriptor socket_{socket(AF_INET, SOCK_STREAM, 0)};
};

class HttpListenerTest : public testing::Test, HttpHandler {
 protected:
  void listen(const HttpLimits& limits) {
    listener_ = std::make_unique<HttpListener>(static_cast<HttpHandler&>(*this),
                                               HttpOptions{.host = "127.0.0.1", .limits = limits});
  }

  // Its thread calls this object, so it has to stop before the destructors begin.
  void TearDown() override { listener_.reset(); }

  TestClient send(const std::string& bytes) { return {listener_->port(), bytes}; }

  std::promise<std::weak_ptr<ScriptedSource>> started_;
  std::unique_ptr<HttpListener> listener_;

 private:
  std::optional<HttpPart> answer(const HttpRequest& head) override {
    return head.method == "GET" ? std::optional(HttpPart()) : std::nullopt;
  }

  std::shared_ptr<HttpSource> start(HttpRequest request, HttpWake wake) override {
    const auto source = std::make_shared<ScriptedSource>(request.path == "/flood", std::move(wake));
    if (request.path == "/quick") {
      source->release();
    } else {
      started_.set_value(source);
    }
    return source;
  }

  HttpPart refuse(int status, const std::string& /*message*/) override { return {status}; }
};

template <class Condition>
bool comes_true(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(milliseconds(5));
  }
  return true;
}

TEST_F(HttpListenerTest, ClosesIdleAndUnfinishedRequests) {
  listen({.patience = kShortPatience});
  EXPECT_EQ(send("").status(), "closed");
  EXPECT_EQ(send("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nx").status(), "closed");
}

TEST_F(HttpListenerTest, ADripDoesNotRenewThePatience) {
  listen({.patience = kShortPatience});
  TestClient client = send("GET / HTTP/1.1\r\nName: ");
  EXPECT_TRUE(comes_true([&] { return !client.send("x"); }));
}

TEST_F(HttpListenerTest, HeadersCountHoweverTheyArrive) {
  listen({.head_bytes = 100});
  TestClient client = send("GET / HTTP/1.1\r\n");
  for (int i = 0; i < 20; ++i) {
    client.send("Name: value\r\n");
    std::this_thread::sleep_for(milliseconds(1));
  }
  client.send("\r\n");
  EXPECT_EQ(client.status(), "431");
}

TEST_F(HttpListenerTest, WaitingForAReplyIsNotIdling) {
  listen({.patience = milliseconds(300)});
  TestClient client = send("POST /slow HTTP/1.1\r\n\r\n");
  ASSERT_EQ(client.status(milliseconds(700)), "silent");
  started_.get_future().get().lock()->release();
  EXPECT_EQ(client.status(), "200");
}

TEST_F(HttpListenerTest, DropsTheSourceOfAClientThatStopsReading) {
  listen({.patience = milliseconds(300)});
  TestClient client = send("POST /flood HTTP/1.1\r\n\r\n");
  ASSERT_EQ(client.status(), "200");
  const std::weak_ptr<ScriptedSource> source = started_.get_future().get();
  EXPECT_TRUE(comes_true([&] { return source.expired(); }));
}

TEST_F(HttpListenerTest, ASourceThatIsCutOffDoesNotWaitForItsClient) {
  listen({});
  TestClient client = send("POST /flood HTTP/1.1\r\n\r\n");
  ASSERT_EQ(client.status(), "200");
  const std::weak_ptr<ScriptedSource> source = started_.get_future().get();
  source.lock()->release();
  EXPECT_TRUE(comes_true([&] { return source.expired(); }));
}

TEST_F(HttpListenerTest, AWakeMayOutliveTheListener) {
  listen({});
  TestClient client = send("POST /slow HTTP/1.1\r\n\r\n");
  const std::shared_ptr<ScriptedSource> source = started_.get_future().get().lock();
  listener_.reset();
  source->release();
  EXPECT_EQ(client.status(), "closed");
}

TEST_F(HttpListenerTest, UnfinishedBodiesShareABudget) {
  listen({.head_bytes = 100, .arriving_body_bytes = 30'000});
  const std::string most_of_a_request =
      "POST /quick HTTP/1.1\r\nContent-Length: 20001\r\n\r\n" + std::string(20'000, 'x');
  {
    std::array clients{send(most_of_a_request), send(most_of_a_request)};
    EXPECT_TRUE(comes_true(
        [&] { return clients[0].status({}) == "429" || clients[1].status({}) == "429"; }));
  }
  EXPECT_TRUE(comes_true([&] { return send(most_of_a_request + 'x').status() == "200"; }));
}

TEST_F(HttpListenerTest, ConnectionsPastTheLimitWaitTheirTurn) {
  listen({.connections = 1});
  std::optional<TestClient> first = send("");
  TestClient second = send("GET / HTTP/1.1\r\n\r\n");
  EXPECT_EQ(second.status(milliseconds(100)), "silent");
  first.reset();
  EXPECT_EQ(second.status(), "200");
}

}  // namespace
}  // namespace outrider
