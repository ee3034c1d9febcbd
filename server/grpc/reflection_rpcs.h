#pragma once

#include <string>
#include <vector>

#include "server/grpc/byte_service.h"

namespace outrider {

// grpc.reflection.v1alpha.ServerReflection, which describes the services to tools such as grpcurl.
class ReflectionRpcs final : public ByteService {
 public:
  // Takes the full names of the server's other services.
  explicit ReflectionRpcs(std::vector<std::string> services);

 private:
  std::vector<std::string> services_;
};

}  // namespace outrider
