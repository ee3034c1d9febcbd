#include "server/grpc/grpc_server.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "core/address.h"
#include "distributed/network/tcp.h"
#include "server/access/acceptor.h"
#include "server/grpc/connection_count.h"
#include "server/grpc/generation_rpcs.h"
#include "server/grpc/health_rpcs.h"
#include "server/grpc/reflection_rpcs.h"
#include "server/grpc/runtime.h"
#include "server/grpc/shared_quota.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

// For unary calls to finish. Health watches and idle connections never do, and use all of it.
constexpr std::chrono::milliseconds kShutdownGrace(200);
// For a client's host to acknowledge what was sent. After that its calls are cancelled.
constexpr std::chrono::seconds kAcknowledgementPatience(20);

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->private_key, tls->certificate_chain});
  return grpc::SslServerCredentials(options);
}

// As gRPC's own listener would: a wildcard takes in IPv4 and IPv6, a name all of its addresses, and
// one that works is enough.
std::vector<Descriptor> open_grpc_port(const std::string& host, int port) {
  std::vector<std::string> hosts = numeric_hosts(host);
  const bool is_wildcard = hosts.front() == "0.0.0.0" || hosts.front() == "::";
  if (is_wildcard) hosts = {"::", "0.0.0.0"};
  std::vector<Descriptor> listeners;
  for (const std::string& number : hosts) {
    try {
      listeners.push_back(tcp_listen({number, port}));
      port = local_address(listeners.back().number()).port;
    } catch (const Error&) {
      if (listeners.empty() && &number == &hosts.back()) throw;
    }
  }
  return listeners;
}

}  // namespace

// gRPC 1.51's own listener stops for good if the process ever runs out of descriptors, so it is
// handed its connections.
struct GrpcServer::Parts {
  Parts(RequestService& service, std::vector<Descriptor> listeners, const Access& access,
        int max_connections)
      : generation(service, access.api_key), connections(max_connections) {
    keep_grpc_running();
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxMessageBytes));
    builder.SetResourceQuota(memory.quota());
    // gRPC would inflate a message to any size before it checks that. parse_request() does it.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    entrance = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        server_credentials(access.tls));
    builder.RegisterService(&generation)
        .RegisterService(&health)
        .RegisterService(&reflection)
        .RegisterService(&older_reflection);
    server = builder.BuildAndStart();
    ensure(server != nullptr, "gRPC could not start");
    acceptor.emplace(
        std::move(listeners),
        AcceptorOptions{.protocol = "gRPC",
                        .take = [this](Descriptor connection) { hand_over(std::move(connection)); },
                        .check_room = [this] { connections.require_room(); }});
  }

  ~Parts() {
    acceptor.reset();
    server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  void hand_over(Descriptor connection) {
    connections.add(connection.number());
    limit_unacknowledged_time(connection.number(), kAcknowledgementPatience);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = connection.release();
    entrance->HandleNewConnection(&parameters);
  }

  GenerationRpcs generation;
  HealthRpcs health;
  const std::vector<std::string> described = {v1::Generation::service_full_name(),
                                              grpc::health::v1::Health::service_full_name()};
  ReflectionRpcs reflection{ReflectionRpcs::Version::kV1, described};
  ReflectionRpcs older_reflection{ReflectionRpcs::Version::kV1Alpha, described};
  ConnectionCount connections;
  SharedQuota memory;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance;
  std::unique_ptr<grpc::Server> server;
  std::optional<Acceptor> acceptor;
};

GrpcServer::GrpcServer(RequestService& service, const std::string& host, int port,
                       const Access& access, int max_connections) {
  std::vector<Descriptor> listeners;
  try {
    listeners = open_grpc_port(host, port);
  } catch (const Error&) {
    fail(ErrorCode::kInvalidArgument, "cannot listen on ", address_of(host, port),
         ": grpc_port is taken or reserved, or host is not an address of this machine");
  }
  port_ = local_address(listeners.front().number()).port;
  parts_ = std::make_unique<Parts>(service, std::move(listeners), access, max_connections);
}

GrpcServer::~GrpcServer() = default;

void GrpcServer::set_serving(bool serving) { parts_->health.set_serving(serving); }

void GrpcServer::count_http_bytes(ptrdiff_t change) { parts_->memory.count_http_bytes(change); }

}  // namespace outrider
