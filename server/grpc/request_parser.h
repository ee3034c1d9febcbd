#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "outrider/v1/generation.pb.h"

namespace outrider {

// An empty string or message takes two bytes on the wire and fifty times that in memory, so this
// counts them before it parses. Throws kInvalidArgument.
v1::GenerateRequest parse_generate_request(const grpc::ByteBuffer& bytes);

}  // namespace outrider
