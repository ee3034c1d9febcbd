#pragma once

#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>

#include "core/error.h"

namespace outrider {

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
