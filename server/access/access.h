#pragma once

#include <optional>

#include "server/access/allowed_origins.h"
#include "server/access/api_key.h"
#include "server/access/tls_identity.h"

namespace outrider {

// What guards a port. Both front ends get the same.
struct Access {
  ApiKey api_key;
  std::optional<TlsIdentity> tls;
  AllowedOrigins origins;  // for HTTP
};

}  // namespace outrider
