#pragma once

#include <string>

namespace outrider {

// What a server proves itself with, as PEM text.
struct TlsIdentity {
  std::string certificate_chain;
  std::string private_key;
};

// These throw kInvalidArgument with the setting, the file and the cause.

// Also checks that the key is unencrypted, strong enough, and that of the first certificate.
TlsIdentity read_tls_identity(const std::string& cert_file, const std::string& key_file);

// The text of a file that holds PEM certificates.
std::string read_certificates(const std::string& setting, const std::string& file);

}  // namespace outrider
