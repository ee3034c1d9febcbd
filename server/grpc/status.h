#pragma once

#include <grpcpp/support/status.h>

#include <exception>

namespace outrider {

grpc::Status status_of(const std::exception& exception);

}  // namespace outrider
