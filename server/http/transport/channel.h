#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <functional>
#include <memory>

namespace outrider {

namespace asio = boost::asio;

// A connection's bytes, with or without TLS. All callbacks have one type, so that Asio's templates
// are instantiated once. One read and one write may be under way at a time.
class ByteChannel {
 public:
  using Done = std::function<void(boost::system::error_code, size_t bytes)>;

  // `tls` is null for plain text.
  ByteChannel(asio::ip::tcp::socket socket, asio::ssl::context* tls);

  asio::any_io_executor executor() { return socket_.get_executor(); }

  // Calls `opened` once the TLS handshake, if any, has succeeded.
  void open(std::function<void()> opened);
  void read_some(asio::mutable_buffer buffer, Done done);
  void write_some(asio::const_buffer buffer, Done done);
  void stop_sending();
  void close();

 private:
  using TlsStream = asio::ssl::stream<asio::ip::tcp::socket&>;

  asio::ip::tcp::socket socket_;
  std::unique_ptr<TlsStream> tls_;
};

}  // namespace outrider
