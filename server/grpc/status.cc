#include "server/grpc/status.h"

#include "server/request/open_request.h"

namespace outrider {
namespace {

grpc::StatusCode status_code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return grpc::StatusCode::INVALID_ARGUMENT;
    case ErrorCode::kResourceExhausted: return grpc::StatusCode::RESOURCE_EXHAUSTED;
    case ErrorCode::kUnavailable: return grpc::StatusCode::UNAVAILABLE;
    case ErrorCode::kInternal: break;
  }
  return grpc::StatusCode::INTERNAL;
}

}  // namespace

grpc::Status status_of(const std::exception& exception) {
  const Error error = as_error(exception);
  return {status_code_of(error.code()), error.what()};
}

}  // namespace outrider
