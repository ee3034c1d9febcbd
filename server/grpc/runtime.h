#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

namespace outrider {

// gRPC 1.51 takes its poller down with the last server or channel, and aborts if a thread is still
// polling. A channel that is never used and never destroyed keeps it up until the process ends.
// This starts gRPC's threads, which take their signal mask from the caller.
inline void keep_grpc_running() {
  [[maybe_unused]] static const auto* const volatile channel =
      new auto(grpc::CreateChannel("unix:unused", grpc::InsecureChannelCredentials()));
}

}  // namespace outrider
