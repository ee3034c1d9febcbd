#include "server/access/tls_identity.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>

#include "core/error.h"
#include "core/files.h"

namespace outrider {
namespace {

template <class T, auto kFree>
using OpenSslPtr = std::unique_ptr<T, std::integral_constant<decltype(kFree), kFree>>;

std::string read_pem(const std::string& setting, const std::string& file) {
  try {
    return read_text_file(file);
  } catch (const Error& error) {
    fail(error.code(), setting, ": ", error.what());
  }
}

OpenSslPtr<BIO, BIO_free> reader_of(const std::string& pem) {
  return OpenSslPtr<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// OpenSSL's default would prompt on the terminal.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*data*/) {
  return -1;
}

OpenSslPtr<X509, X509_free> next_certificate(BIO& reader) {
  return OpenSslPtr<X509, X509_free>(
      PEM_read_bio_X509(&reader, nullptr, refuse_passphrase, nullptr));
}

std::string_view last_openssl_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "unknown error";
}

}  // namespace

std::string read_certificates(const std::string& setting, const std::string& file) {
  std::string pem = read_pem(setting, file);
  const auto reader = reader_of(pem);
  int count = 0;
  while (next_certificate(*reader)) ++count;
  const bool is_at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  ERR_clear_error();
  require(is_at_end, setting, ": certificate ", count + 1, " of ", file, " is damaged");
  require(count > 0, setting, ": ", file, " holds no PEM certificate");
  return pem;
}

TlsIdentity read_tls_identity(const std::string& cert_file, const std::string& key_file) {
  TlsIdentity identity{read_certificates("tls_cert", cert_file), read_pem("tls_key", key_file)};
  const OpenSslPtr<EVP_PKEY, EVP_PKEY_free> key(PEM_read_bio_PrivateKey(
      reader_of(identity.private_key).get(), nullptr, refuse_passphrase, nullptr));
  const bool is_encrypted = identity.private_key.find("ENCRYPTED") != std::string::npos;
  require(
      key != nullptr, "tls_key: ", key_file,
      is_encrypted ? " is encrypted; give one without a passphrase" : " holds no PEM private key");

  const auto certificate = next_certificate(*reader_of(identity.certificate_chain));
  require(X509_check_private_key(certificate.get(), key.get()) == 1, "tls_key: ", key_file,
          " is not the key of the first certificate in ", cert_file);
  const OpenSslPtr<SSL_CTX, SSL_CTX_free> trial(SSL_CTX_new(TLS_server_method()));
  if (SSL_CTX_use_certificate(trial.get(), certificate.get()) != 1) {
    fail(ErrorCode::kInvalidArgument, "tls_cert: ", cert_file, ": ", last_openssl_error());
  }
  return identity;
}

}  // namespace outrider
