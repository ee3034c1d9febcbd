#pragma once

#include <memory>
#include <ostream>
#include <string>

#include "outrider/v1/generation.pb.h"

// The commands that talk to a running server. They throw if the call fails.

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace outrider {

std::shared_ptr<grpc::Channel> connect_to(const std::string& address);
void require_ok(const grpc::Status& status, const std::string& address);

// Streams the reply to `reply`, then writes its speed and acceptance to `report`.
void generate(const std::string& address, const v1::GenerateRequest& request, std::ostream& reply,
              std::ostream& report);

void require_ready(const std::string& address);

}  // namespace outrider
