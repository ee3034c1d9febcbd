#include "server/http/transport/listener.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <boost/asio/strand.hpp>
#include <thread>

#include "server/http/transport/connection.h"

namespace outrider {
namespace {

using asio::ip::tcp;

constexpr int kIoThreads = 4;
constexpr std::chrono::milliseconds kAcceptPause(50);
constexpr std::chrono::seconds kPauseWarningInterval(60);

std::unique_ptr<asio::ssl::context> make_tls_context(const TlsIdentity& identity) {
  auto context = std::make_unique<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  context->use_certificate_chain(asio::buffer(identity.certificate_chain));
  context->use_private_key(asio::buffer(identity.private_key), asio::ssl::context::pem);
  return context;
}

// Prefers IPv4 where a name, such as localhost, has both kinds of address.
tcp::endpoint resolve_endpoint(asio::io_context& io, std::string_view host, int port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto found = tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::passive);
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

// Or the ranks, which start later, would hold it open.
void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

}  // namespace

class HttpListener::Acceptor {
 public:
  Acceptor(HttpHandler& handler, const HttpOptions& options)
      : state_(new ListenerState{.handler = handler, .limits = options.limits}),
        tls_(options.tls ? make_tls_context(*options.tls) : nullptr),
        socket_(io_, resolve_endpoint(io_, options.host, options.port)),
        port_(socket_.local_endpoint().port()) {
    close_on_exec(socket_.native_handle());
    accept();
    for (std::jthread& thread : threads_) thread = std::jthread([this] { work(); });
  }

  ~Acceptor() {
    const std::lock_guard lock(state_->wake_mutex);
    state_->takes_wakes = false;
    io_.stop();
  }

  int port() const { return port_; }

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

  void accept() {
    if (state_->connections >= state_->limits.connections) {
      return pause(concat(state_->limits.connections, " are open, which is the limit"));
    }
    socket_.async_accept(
        asio::any_io_executor(asio::make_strand(io_)),
        [this](boost::system::error_code error, tcp::socket socket) {
          if (error) return pause(error.message());
          try {
            close_on_exec(socket.native_handle());
            std::make_shared<HttpConnection>(std::move(socket), tls_.get(), state_)->start();
          } catch (const std::exception& cause) {
            return pause(cause.what());
          }
          accept();
        });
  }

  // Without a descriptor to spare, accept() would fail again at once, and the loop would spin.
  void pause(const std::string& reason) {
    if (const auto now = std::chrono::steady_clock::now(); now >= next_warning_) {
      spdlog::warn("new HTTP connections have to wait: {}", reason);
      next_warning_ = now + kPauseWarningInterval;
    }
    timer_.expires_after(kAcceptPause);
    timer_.async_wait([this](boost::system::error_code /*error*/) { accept(); });
  }

  // Destroyed from the bottom up: the threads end, and then io_ drops the connections.
  std::shared_ptr<ListenerState> state_;
  std::unique_ptr<asio::ssl::context> tls_;
  asio::io_context io_;
  tcp::acceptor socket_;
  int port_;
  asio::steady_timer timer_{io_};
  std::chrono::steady_clock::time_point next_warning_;
  std::array<std::jthread, kIoThreads> threads_;
};

HttpListener::HttpListener(HttpHandler& handler, const HttpOptions& options) {
  try {
    acceptor_ = std::make_unique<Acceptor>(handler, options);
  } catch (const boost::system::system_error& error) {
    const bool is_taken = error.code() == asio::error::address_in_use;
    fail(ErrorCode::kInvalidArgument, "cannot serve HTTP on ", options.host, " port ", options.port,
         ": ", is_taken ? "http_port is taken" : error.code().message());
  }
}

HttpListener::~HttpListener() = default;

int HttpListener::port() const { return acceptor_->port(); }

}  // namespace outrider
