#include "distributed/network/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <algorithm>
#include <cstdio>

#include "core/error.h"
#include "distributed/network/digest.h"

namespace outrider {
namespace {

unsigned copy_key(SSL* session, const char* /*identity*/, unsigned char* key, unsigned capacity) {
  const auto& own = *static_cast<const std::string*>(SSL_get_app_data(session));
  if (own.size() > capacity) return 0;
  std::ranges::copy(own, key);
  return own.size();
}

unsigned offer_key(SSL* session, const char* /*hint*/, char* identity, unsigned identity_capacity,
                   unsigned char* key, unsigned capacity) {
  std::snprintf(identity, identity_capacity, "outrider");
  return copy_key(session, identity, key, capacity);
}

SSL* new_session(TlsStream::Role role) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_method()),
                                                             SSL_CTX_free);
  SSL* session = context ? SSL_new(context.get()) : nullptr;
  ensure(session != nullptr, "cannot set up TLS");
  SSL_set_min_proto_version(session, TLS1_3_VERSION);
  SSL_set_ciphersuites(session, "TLS_AES_128_GCM_SHA256");  // the callbacks' keys imply SHA-256
  SSL_set_num_tickets(session, 0);
  SSL_set_mode(session, SSL_MODE_ENABLE_PARTIAL_WRITE);
  // Each message carries its length, so one that is cut short is noticed anyway.
  SSL_set_options(session, SSL_OP_IGNORE_UNEXPECTED_EOF);
  if (role == TlsStream::Role::kListener) {
    SSL_set_psk_server_callback(session, copy_key);
    SSL_set_accept_state(session);
  } else {
    // No authority is trusted, so this turns away a listener that shows a certificate instead.
    SSL_set_verify(session, SSL_VERIFY_PEER, nullptr);
    SSL_set_psk_client_callback(session, offer_key);
    SSL_set_connect_state(session);
  }
  return session;
}

}  // namespace

TlsStream::TlsStream(Socket connection, Role role, std::string_view secret)
    : connection_(std::move(connection)),
      key_(std::make_unique<std::string>(digest_of(concat("outrider cluster key\n", secret)))),
      session_(new_session(role), SSL_free) {
  SSL_set_app_data(session_.get(), key_.get());
  ensure(SSL_set_fd(session_.get(), descriptor()) == 1, "cannot set up TLS");
}

bool TlsStream::shake_hands() {
  ERR_clear_error();
  const int result = SSL_do_handshake(session_.get());
  require(SSL_get_error(session_.get(), result) != SSL_ERROR_SSL, peer(),
          " does not have the same key");
  return checked(result) > 0;
}

size_t TlsStream::send_some(std::span<const std::byte> bytes) {
  if (bytes.empty()) return 0;
  ERR_clear_error();
  return checked(SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())));
}

size_t TlsStream::receive_some(std::span<std::byte> bytes) {
  if (bytes.empty()) return 0;
  ERR_clear_error();
  return checked(SSL_read(session_.get(), bytes.data(), static_cast<int>(bytes.size())));
}

short TlsStream::awaited_event() const { return SSL_want_write(session_.get()) ? POLLOUT : POLLIN; }

size_t TlsStream::checked(int result) const {
  if (result > 0) return result;
  const int cause = SSL_get_error(session_.get(), result);
  if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) return 0;
  fail(ErrorCode::kUnavailable, "lost the connection to ", peer());
}

}  // namespace outrider
