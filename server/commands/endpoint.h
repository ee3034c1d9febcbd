#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace outrider {

// A server, and how a command is to reach it.
struct Endpoint {
  std::string address;  // HOST:PORT
  std::string api_key;  // if empty, the environment's
  bool tls = false;
  std::string tls_ca;           // a PEM file to trust in place of the system's authorities
  std::string tls_server_name;  // what the certificate must name, if not the address's host

  bool uses_tls() const { return tls || !tls_ca.empty() || !tls_server_name.empty(); }
};

bool is_loopback(std::string_view address);

std::shared_ptr<grpc::Channel> connect_to(const Endpoint& endpoint);

// With TLS, to whoever answers. Only for calls that carry no secret and would go in plain text too.
std::shared_ptr<grpc::Channel> connect_unverified(const std::string& address);

// Adds the API key, if there is one, to a call.
void authorize(grpc::ClientContext& call, const Endpoint& endpoint);

void require_ok(const grpc::Status& status, const Endpoint& endpoint);

}  // namespace outrider
