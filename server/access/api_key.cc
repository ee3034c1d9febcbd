#include "server/access/api_key.h"

#include <openssl/crypto.h>
#include <strings.h>

#include <cstdlib>

#include "core/ascii.h"
#include "core/error.h"
#include "distributed/network/digest.h"

namespace outrider {
namespace {

constexpr std::string_view kBearer = "Bearer ";

bool is_bearer(std::string_view authorization) {
  return authorization.size() > kBearer.size() &&
         strncasecmp(authorization.data(), kBearer.data(), kBearer.size()) == 0;
}

}  // namespace

std::string choose_api_key(const std::string& configured) {
  const char* own = std::getenv(kApiKeyVariable);
  const char* variable = own != nullptr && *own != '\0' ? kApiKeyVariable : "VLLM_API_KEY";
  const char* inherited = std::getenv(variable);
  const bool is_inherited = configured.empty() && inherited != nullptr;
  std::string key = is_inherited ? inherited : configured;
  require(is_plain_ascii(key), is_inherited ? variable : "api_key",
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
