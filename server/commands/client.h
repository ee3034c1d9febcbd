#pragma once

#include <ostream>

#include "outrider/v1/generation.pb.h"
#include "server/commands/endpoint.h"

// The commands that talk to a running server. They throw if the call fails.

namespace outrider {

// Streams the reply to `reply`, then writes its speed and acceptance to `report`.
void generate(const Endpoint& endpoint, const v1::GenerateRequest& request, std::ostream& reply,
              std::ostream& report);

// Needs no API key. If the endpoint does not ask for TLS, a port with or without it will do.
void require_ready(const Endpoint& endpoint);

}  // namespace outrider
