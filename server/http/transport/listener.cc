#include "server/http/transport/listener.h"

#include <spdlog/spdlog.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/strand.hpp>
#include <cstring>
#include <thread>

#include "distributed/network/tcp.h"
#include "server/access/acceptor.h"
#include "server/http/transport/connection.h"

namespace outrider {
namespace {

using asio::ip::tcp;

constexpr int kIoThreads = 4;

std::unique_ptr<asio::ssl::context> make_tls_context(const TlsIdentity& identity) {
  auto context = std::make_unique<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  context->use_certificate_chain(asio::buffer(identity.certificate_chain));
  context->use_private_key(asio::buffer(identity.private_key), asio::ssl::context::pem);
  return context;
}

// On IPv4 where a name, such as localhost, has both kinds of address.
std::vector<Descriptor> open_http_port(const HttpOptions& options) {
  std::vector<Descriptor> listeners;
  listeners.push_back(tcp_listen({numeric_hosts(options.host).front(), options.port}));
  return listeners;
}

}  // namespace

class HttpListener::Parts {
 public:
  Parts(HttpHandler& handler, const HttpOptions& options)
      : state_(new ListenerState{.handler = handler,
                                 .limits = options.limits,
                                 .on_response = options.on_response,
                                 .on_arriving_bytes = options.on_arriving_bytes}),
        tls_(options.tls ? make_tls_context(*options.tls) : nullptr),
        acceptor_(open_http_port(options),
                  {.protocol = "HTTP",
                   .take = [this](Descriptor connection) { serve(std::move(connection)); },
                   .check_room = [this] { check_room(); }}) {
    for (std::jthread& thread : threads_) thread = std::jthread([this] { work(); });
  }

  ~Parts() {
    const std::lock_guard lock(state_->wake_mutex);
    state_->takes_wakes = false;
    io_.stop();
  }

  int port() const { return acceptor_.port(); }

 private:
  // An exception unwinds one connection's callback, and costs at most that connection.
  void work() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        spdlog::error("an HTTP connection failed: {}", error.what());
      }
    }
  }

  void check_room() const {
    if (state_->connections < state_->limits.connections) return;
    fail(ErrorCode::kResourceExhausted, state_->limits.connections,
         " are open, which is the limit");
  }

  void serve(Descriptor connection) {
    // Asio needs the protocol only to tell a socket's addresses, which nothing asks for.
    tcp::socket socket(asio::make_strand(io_), tcp::v6(), connection.number());
    connection.release();
    std::make_shared<HttpConnection>(std::move(socket), tls_.get(), state_)->start();
  }

  // Destroyed from the bottom up: the threads end, and then io_ drops the connections.
  std::shared_ptr<ListenerState> state_;
  std::unique_ptr<asio::ssl::context> tls_;
  asio::io_context io_;
  asio::executor_work_guard<asio::io_context::executor_type> keeps_running_{io_.get_executor()};
  // With its first socket Asio opens descriptors of its own, and later there may be none to spare.
  tcp::socket first_socket_{io_};
  Acceptor acceptor_;
  std::array<std::jthread, kIoThreads> threads_;
};

HttpListener::HttpListener(HttpHandler& handler, const HttpOptions& options) {
  try {
    parts_ = std::make_unique<Parts>(handler, options);
  } catch (const std::runtime_error& error) {
    std::string_view cause = error.what();
    if (const size_t colon = cause.rfind(": "); colon != std::string_view::npos)
      cause.remove_prefix(colon + 2);
    fail(ErrorCode::kInvalidArgument, "cannot serve HTTP on ", options.host, " port ", options.port,
         ": ", cause == std::strerror(EADDRINUSE) ? "http_port is taken" : cause);
  }
}

HttpListener::~HttpListener() = default;

int HttpListener::port() const { return parts_->port(); }

}  // namespace outrider
