#include "server/access/api_key.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"

namespace outrider {
namespace {

constexpr std::string_view kBearer = "Bearer ";

auto digest_of(std::string_view key) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest.data());
  return digest;
}

bool is_bearer(std::string_view authorization) {
  return authorization.size() > kBearer.size() &&
         strncasecmp(authorization.data(), kBearer.data(), kBearer.size()) == 0;
}

}  // namespace

std::string choose_api_key(const std::string& configured) {
  const char* inherited = std::getenv(kApiKeyVariable);
  const bool is_inherited = configured.empty() && inherited != nullptr;
  std::string key = is_inherited ? inherited : configured;
  require(std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }),
          is_inherited ? kApiKeyVariable : "api_key",
          " must be printable ASCII, with no space or line break");
  return key;
}

ApiKey::ApiKey(std::string_view key) {
  if (!key.empty()) digest_ = digest_of(key);
}

bool ApiKey::admits(std::string_view authorization) const {
  if (!digest_) return true;
  if (!is_bearer(authorization)) return false;
  const auto offered = digest_of(authorization.substr(kBearer.size()));
  return CRYPTO_memcmp(offered.data(), digest_->data(), offered.size()) == 0;
}

}  // namespace outrider
