#pragma once

#include "server/http/transport/handler.h"

namespace outrider {

// Whether a server without an API key may act on this request. Any page that a user opens can make
// the browser post to a loopback port, so a browser's request must come from our own page.
bool has_trusted_origin(const HttpRequest& request);

}  // namespace outrider
