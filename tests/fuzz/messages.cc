// The input's first byte says which of the four conversations the message after it belongs to.

#include "engine/ranks/messages.h"

#include "engine/nodes/node_messages.h"
#include "tests/fuzz/target.h"

namespace outrider {
namespace {

// Only sizes are compared, since the padding inside a struct need not survive a copy.
void check_round_trip(auto decode, auto encode, std::string_view bytes) {
  try {
    check_property(encode(decode(bytes)).size() == bytes.size(), "what was read is written back");
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidArgument, error.what());  // to the engine, a bad message is kInternal
  }
}

}  // namespace

void fuzz(std::string_view input) {
  require(!input.empty(), "the input is empty");
  const std::string_view bytes = input.substr(1);
  switch (input[0] & 3) {
    case 0: return check_round_trip(decode_to_rank, encode_to_rank, bytes);
    case 1: return check_round_trip(decode_from_rank, encode_from_rank, bytes);
    case 2: return check_round_trip(decode_to_node, encode_to_node, bytes);
    default: return check_round_trip(decode_from_node, encode_from_node, bytes);
  }
}

}  // namespace outrider
