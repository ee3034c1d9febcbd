#include "server/http/transport/channel.h"

namespace outrider {

ByteChannel::ByteChannel(asio::ip::tcp::socket socket, asio::ssl::context* tls)
    : socket_(std::move(socket)),
      tls_(tls != nullptr ? std::make_unique<TlsStream>(socket_, *tls) : nullptr) {}

void ByteChannel::open(std::function<void()> opened) {
  if (!tls_) return opened();
  tls_->async_handshake(TlsStream::server,
                        [opened = std::move(opened)](boost::system::error_code error) {
                          if (!error) opened();
                        });
}

void ByteChannel::read_some(asio::mutable_buffer buffer, Done done) {
  if (tls_) return tls_->async_read_some(buffer, std::move(done));
  socket_.async_read_some(buffer, std::move(done));
}

void ByteChannel::write_some(asio::const_buffer buffer, Done done) {
  if (tls_) return tls_->async_write_some(buffer, std::move(done));
  socket_.async_write_some(buffer, std::move(done));
}

void ByteChannel::stop_sending() {
  boost::system::error_code ignored;
  socket_.shutdown(asio::socket_base::shutdown_send, ignored);
}

void ByteChannel::close() {
  boost::system::error_code ignored;
  socket_.close(ignored);
}

}  // namespace outrider
