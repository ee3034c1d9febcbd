#include "server/commands/front_ends.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>

#include "core/address.h"
#include "server/commands/endpoint.h"
#include "server/commands/terminal.h"

namespace outrider {
namespace {

constexpr rlim_t kEnoughDescriptors = 1 << 20;

// Each connection takes a descriptor, and the usual soft limit is only 1,024. Returns the new one.
int raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::max(limit.rlim_cur, std::min(limit.rlim_max, kEnoughDescriptors)),
                      limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<int>(std::min(limit.rlim_cur, kEnoughDescriptors));
}

// The other descriptors are left to the other port, the ranks and the models' files.
int connections_per_port(int max_descriptors) { return max_descriptors / 4 * 3; }

void log_access(const Access& access, const std::string& host) {
  const bool is_exposed = !is_loopback(address_of(host, 0));
  if (access.api_key.is_required()) {
    spdlog::info("clients need the API key");
    if (is_exposed && !access.tls)
      spdlog::warn("without tls_cert, the API key travels in the clear");
  } else if (is_exposed) {
    spdlog::warn("host is {} and there is no api_key or {}: anyone who can reach it may use it",
                 host, kApiKeyVariable);
  }
}

std::unique_ptr<GrpcServer> listen_for_grpc(RequestService& service, const Config& config,
                                            const Access& access, int max_connections) {
  try {
    return std::make_unique<GrpcServer>(service, config.host, config.grpc_port, access,
                                        max_connections);
  } catch (const Error&) {
    if (!config.grpc_port_may_move) throw;
  }
  auto server = std::make_unique<GrpcServer>(service, config.host, 0, access, max_connections);
  spdlog::warn("port {} is taken, so gRPC is on {}; set grpc_port to choose", config.grpc_port,
               server->port());
  return server;
}

}  // namespace

Access read_access(const Config& config) {
  Access access{.api_key = ApiKey(choose_api_key(config.api_key)),
                .origins = AllowedOrigins(config.allowed_origins)};
  if (!config.tls_cert.empty()) access.tls = read_tls_identity(config.tls_cert, config.tls_key);
  return access;
}

FrontEnds::FrontEnds(RequestService& service, const Config& config)
    : config_(config),
      access_(read_access(config)),
      max_descriptors_(raise_descriptor_limit()),
      grpc_(listen_for_grpc(service, config, access_, connections_per_port(max_descriptors_))),
      routes_(service, access_, config.strict_requests, config.root_path) {
  if (config.enable_http) listen_for_http(service.metrics());
  // Last of the two, since scripts wait for this line.
  spdlog::info("listening on {}", address_of(config.host, grpc_->port()));
  log_access(access_, config.host);
}

void FrontEnds::listen_for_http(Metrics& metrics) {
  const HttpLimits limits{.connections = connections_per_port(max_descriptors_)};
  try {
    http_.emplace(routes_, HttpOptions{.host = config_.host,
                                       .port = config_.http_port.value_or(kDefaultHttpPort),
                                       .tls = access_.tls,
                                       .limits = limits,
                                       .on_response =
                                           std::bind_front(&Metrics::count_http_response, &metrics),
                                       .on_arriving_bytes = std::bind_front(
                                           &GrpcServer::count_http_bytes, grpc_.get())});
    spdlog::info("serving HTTP at {}", http_url(config_.host));
  } catch (const Error& error) {
    // Several servers on one host, each with its own grpc_port, must go on working.
    if (config_.http_port) throw;
    spdlog::warn("{}; serving gRPC alone. Set http_port, or enable_http to false", error.what());
  }
}

std::string FrontEnds::http_url(std::string_view host) const {
  return concat(access_.tls ? "https://" : "http://", address_of(host, http_ ? http_->port() : 0));
}

void FrontEnds::log_suggestions(const ServedModel& model, const std::string& program) const {
  if (!model.tokenizer) return;
  const bool is_wildcard = config_.host == "0.0.0.0" || config_.host == "::";
  const std::string_view host = is_wildcard ? kDefaultHost : config_.host;
  const bool is_chat = model.supports_chat();
  const char* prompt = is_chat ? "Which are the three largest cities in France?"
                               : "The largest cities in France are";

  std::string text = concat(
      "try this", access_.api_key.is_required() ? concat(", with ", kApiKeyVariable, " set") : "",
      ":\n  ", shell_word(program), " generate --address ",
      shell_word(address_of(host, grpc_->port())), access_.tls ? " --tls" : "",
      is_chat ? " --chat" : "", " \"", prompt, '"');
  if (http_) {
    const std::string url = http_url(host);
    const std::string body =
        is_chat ? concat(R"({"messages": [{"role": "user", "content": ")", prompt, R"("}])")
                : concat(R"({"prompt": ")", prompt, '"');
    text += concat("\n  curl ", shell_word(url + (is_chat ? "/v1/chat" : "/v1") + "/completions"),
                   access_.api_key.is_required()
                       ? concat(" -H \"Authorization: Bearer $", kApiKeyVariable, '"')
                       : "",
                   " -d ", shell_word(body + R"(, "max_tokens": 64})"),
                   "\n  or watch the drafts in the playground: ", url, '/');
  }
  spdlog::info(text);
}

}  // namespace outrider
