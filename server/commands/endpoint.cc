#include "server/commands/endpoint.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/tls_certificate_verifier.h>
#include <grpcpp/security/tls_credentials_options.h>

#include "core/error.h"
#include "core/files.h"
#include "server/access/api_key.h"
#include "server/access/tls_identity.h"
#include "server/grpc/runtime.h"

namespace outrider {
namespace {

grpc::ChannelArguments arguments_for(const std::string& address) {
  require(!address.starts_with("http://") && !address.starts_with("https://"),
          "--address takes the gRPC port as HOST:PORT, not a URL; bench takes a URL as --url");
  grpc::ChannelArguments arguments;
  // gRPC would send even these to a proxy that the environment names.
  if (is_loopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return arguments;
}

std::shared_ptr<grpc::ChannelCredentials> credentials_for(const Endpoint& endpoint) {
  if (!endpoint.uses_tls()) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions options;
  if (!endpoint.tls_ca.empty()) {
    options.pem_root_certs = read_certificates("--tls-ca", expand_home(endpoint.tls_ca));
  }
  return grpc::SslCredentials(options);
}

}  // namespace

bool is_loopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

std::shared_ptr<grpc::Channel> connect_to(const Endpoint& endpoint) {
  keep_grpc_running();
  grpc::ChannelArguments arguments = arguments_for(endpoint.address);
  if (!endpoint.tls_server_name.empty()) {
    arguments.SetSslTargetNameOverride(endpoint.tls_server_name);
  }
  return grpc::CreateCustomChannel(endpoint.address, credentials_for(endpoint), arguments);
}

std::shared_ptr<grpc::Channel> connect_unverified(const std::string& address) {
  keep_grpc_running();
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(std::make_shared<grpc::experimental::NoOpCertificateVerifier>());
  return grpc::CreateCustomChannel(address, grpc::experimental::TlsCredentials(options),
                                   arguments_for(address));
}

void authorize(grpc::ClientContext& call, const Endpoint& endpoint) {
  const std::string key = choose_api_key(endpoint.api_key);
  if (!key.empty()) call.AddMetadata("authorization", "Bearer " + key);
}

void require_ok(const grpc::Status& status, const Endpoint& endpoint) {
  if (status.ok()) return;
  require(status.error_code() != grpc::StatusCode::INVALID_ARGUMENT, status.error_message());
  require(status.error_code() != grpc::StatusCode::UNAUTHENTICATED, endpoint.address,
          " needs its API key: pass --api-key, or set ", kApiKeyVariable);
  require(status.error_message().find("http1.x server") == std::string::npos, endpoint.address,
          " is an HTTP port; --address takes the gRPC port");
  // A TLS port hangs up on plain text.
  const bool was_cut_off = status.error_message().ends_with("Socket closed");
  fail(ErrorCode::kUnavailable, endpoint.address, ": ", status.error_message(),
       was_cut_off && !endpoint.uses_tls() ? " (if the server has TLS on, pass --tls)" : "");
}

}  // namespace outrider
