#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "server/config/config.h"
#include "server/grpc/generation_rpcs.h"
#include "server/grpc/health_rpcs.h"
#include "server/grpc/runtime.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

// For unary calls to finish. Health watches and idle connections never do, and use all of it.
constexpr std::chrono::milliseconds kShutdownGrace(200);

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->private_key, tls->certificate_chain});
  return grpc::SslServerCredentials(options);
}

}  // namespace

struct GrpcServer::Parts {
  Parts(RequestService& service, const ApiKey& api_key) : generation(service, api_key) {}

  GenerationRpcs generation;
  HealthRpcs health;
  std::unique_ptr<grpc::Server> server;
};

GrpcServer::GrpcServer(RequestService& service, const std::string& host, int port,
                       const Access& access)
    : parts_(std::make_unique<Parts>(service, access.api_key)) {
  keep_grpc_running();
  const std::string address = address_of(host, port);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Or a second server would share the port, and silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxMessageBytes));
  builder.AddListeningPort(address, server_credentials(access.tls), &port_);
  builder.RegisterService(&parts_->generation);
  builder.RegisterService(&parts_->health);
  parts_->server = builder.BuildAndStart();
  require(parts_->server != nullptr, "cannot listen on ", address,
          ": grpc_port is taken or reserved, or host is not an address of this machine");
}

GrpcServer::~GrpcServer() {
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

void GrpcServer::set_serving(bool serving) { parts_->health.set_serving(serving); }

}  // namespace outrider
