#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/grpc/byte_service.h"

namespace outrider {

// One version of ServerReflection, which describes the services to tools such as grpcurl.
class ReflectionRpcs final : public ByteService {
 public:
  enum class Version : uint8_t { kV1, kV1Alpha };

  // `services` are the full names of those that are not reflection.
  ReflectionRpcs(Version version, std::vector<std::string> services);

 private:
  std::vector<std::string> services_;
};

}  // namespace outrider
