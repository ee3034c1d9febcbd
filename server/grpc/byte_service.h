#pragma once

// All that depends on gRPC's internals: its handler classes, and the layout of a ByteBuffer.

#include <grpc/byte_buffer.h>
#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/version_info.h>

#include <deque>
#include <string>

#include "core/error.h"

#if (GRPC_CPP_VERSION_MAJOR != 1 || GRPC_CPP_VERSION_MINOR != 51) && !defined(OUTRIDER_ANY_GRPC)
#error \
    "Checked only with gRPC 1.51. To try another, add -DOUTRIDER_ANY_GRPC to CMAKE_CXX_FLAGS, and run tests/server/test_limits.py."
#endif

namespace outrider {

// ByteBuffer has no accessor for this, but gRPC asserts that it is laid out as its C pointer.
inline bool is_compressed(const grpc::ByteBuffer& bytes) {
  static_assert(sizeof(grpc::ByteBuffer) == sizeof(grpc_byte_buffer*));
  const auto* buffer = *reinterpret_cast<const grpc_byte_buffer* const*>(&bytes);
  return buffer->data.raw.compression != GRPC_COMPRESS_NONE;
}

// A service whose handlers get their requests as bytes, for parse_request(), and answer with
// messages. Generated services offer bytes only for both directions at once.
class ByteService : public grpc::Service {
 protected:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;

  explicit ByteService(std::string name) : name_(std::move(name)) {}

  // handle(Context*, const Bytes*, Response*) returns a ServerUnaryReactor*.
  template <class Response, class Handle>
  void add_unary(std::string_view method, Handle handle) {
    add(method, Kind::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<Bytes, Response>(handle));
  }

  // handle(Context*, const Bytes*) returns a ServerWriteReactor<Response>*.
  template <class Response, class Handle>
  void add_stream(std::string_view method, Handle handle) {
    add(method, Kind::SERVER_STREAMING,
        new grpc::internal::CallbackServerStreamingHandler<Bytes, Response>(handle));
  }

  // handle(Context*) returns a ServerBidiReactor<Bytes, Response>*.
  template <class Response, class Handle>
  void add_dialogue(std::string_view method, Handle handle) {
    add(method, Kind::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<Bytes, Response>(handle));
  }

 private:
  using Kind = grpc::internal::RpcMethod::RpcType;

  void add(std::string_view method, Kind kind, grpc::internal::MethodHandler* handler) {
    const std::string& path = paths_.emplace_back(concat('/', name_, '/', method));
    auto* entry = new grpc::internal::RpcServiceMethod(path.c_str(), kind, handler);
    entry->SetServerApiType(grpc::internal::RpcServiceMethod::ApiType::CALL_BACK);
    AddMethod(entry);
  }

  std::string name_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them
};

}  // namespace outrider
