#include "distributed/network/digest.h"

#include <openssl/sha.h>

#include "core/error.h"

namespace outrider {

std::string digest_of(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  ensure(SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                reinterpret_cast<unsigned char*>(digest.data())) != nullptr,
         "cannot compute a digest");
  return digest;
}

}  // namespace outrider
