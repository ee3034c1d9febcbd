#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

namespace outrider {

// Every handler takes its request as bytes and parses it with this, which bounds the memory that a
// message can take: it inflates no more than kMaxMessageBytes, and counts the fields first, since
// an empty one takes two bytes on the wire and fifty times that in memory. Throws kInvalidArgument,
// or kResourceExhausted for the size.
void parse_request(const grpc::ByteBuffer& bytes, google::protobuf::Message& request);

template <class Request>
Request parse_request(const grpc::ByteBuffer& bytes) {
  Request request;
  parse_request(bytes, request);
  return request;
}

}  // namespace outrider
