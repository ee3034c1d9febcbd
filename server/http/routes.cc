#include "server/http/routes.h"

#include <algorithm>
#include <array>

#include "core/ascii.h"
#include "playground-files.h"
#include "server/http/anthropic/message_format.h"
#include "server/http/anthropic/messages.h"
#include "server/http/api/parts.h"
#include "server/http/openai/completions.h"
#include "server/http/openai/errors.h"
#include "server/http/openai/responses.h"
#include "server/http/openai/tokens.h"
#include "server/http/origin.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

constexpr std::array kEndpoints = {
    ApiEndpoint{"/v1/completions", read_text_completion, openai_error},
    ApiEndpoint{"/v1/chat/completions", read_chat_completion, openai_error},
    ApiEndpoint{"/v1/responses", read_response_request, openai_error},
    ApiEndpoint{"/v1/messages", read_messages_request, anthropic_error},
    ApiEndpoint{"/v1/messages/count_tokens", count_message_tokens, anthropic_error},
    ApiEndpoint{"/tokenize", answer_tokenize, openai_error},
    ApiEndpoint{"/detokenize", answer_detokenize, openai_error},
};
constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr const char* kPlaygroundPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

HttpPart playground_file(const std::string& type, std::string_view text) {
  HttpPart response = make_response(type + "; charset=utf-8", std::string(text));
  response.headers.emplace_back("Content-Security-Policy", kPlaygroundPolicy);
  return response;
}

JsonTree describe_model(const ServedModel& model, std::time_t created) {
  return JsonObject{{"id", model.name},
                    {"object", "model"},
                    {"created", int64_t{created}},
                    {"owned_by", "outrider"},
                    {"max_model_len", model.config.max_model_len},
                    {"supports_chat", model.supports_chat()}};
}

const ApiEndpoint* endpoint_at(std::string_view path) {
  const auto* found = std::ranges::find(kEndpoints, path, &ApiEndpoint::path);
  return found != kEndpoints.end() ? found : nullptr;
}

// In the words of the API that the path belongs to.
HttpPart refusal_at(std::string_view path, const ApiError& error) {
  const ApiEndpoint* endpoint = endpoint_at(path);
  return error_response(error.status(),
                        endpoint != nullptr ? endpoint->error_body(error) : openai_error(error));
}

HttpPart refuse_method(const std::string& path, const std::string& allowed) {
  HttpPart response = refusal_at(path, {405, concat(path, " takes only ", allowed)});
  response.headers.emplace_back("Allow", allowed);
  return response;
}

// Empty unless it is fit for a header and a log.
std::string request_id_of(const HttpRequest& head) {
  const std::string& id = head.request_id;
  return id.size() <= kMaxRequestIdBytes && is_plain_ascii(id) ? id : "";
}

// A browser sends no API key with a CORS preflight. The parser has let no line break into the
// header.
HttpPart answer_preflight(const HttpRequest& head) {
  return {.headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                      {"Access-Control-Allow-Headers", head.cors_headers},
                      {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

HttpRoutes::HttpRoutes(RequestService& service, const Access& access, bool strict_requests,
                       const std::string& root_path)
    : service_(service),
      api_key_(access.api_key),
      origins_(access.origins),
      root_(root_path.starts_with('/') ? root_path : '/' + root_path),
      context_{service, UnknownFields(strict_requests)} {
  if (!root_.ends_with('/')) root_ += '/';
}

std::string HttpRoutes::route_of(const HttpRequest& head) const {
  return head.path.starts_with(root_) ? head.path.substr(root_.size() - 1) : head.path;
}

std::optional<HttpPart> HttpRoutes::answer(const HttpRequest& head) {
  if (head.method == "OPTIONS" && origins_.admits(head.origin)) return answer_preflight(head);
  const std::string path = route_of(head);
  try {
    const bool is_endpoint = endpoint_at(path) != nullptr;
    if (is_endpoint || path.starts_with("/v1/")) require_access(head);
    if (is_endpoint) {
      if (head.method == "POST") return std::nullopt;
      return refuse_method(path, "POST");
    }
    HttpPart response = get(path);
    return head.method == "GET" ? std::move(response) : refuse_method(path, "GET, HEAD");
  } catch (const std::exception& cause) {
    return refusal_at(path, as_api_error(cause));
  }
}

std::shared_ptr<HttpSource> HttpRoutes::start(HttpRequest request, HttpWake wake) {
  const auto completion =
      std::make_shared<Completion>(context_, *endpoint_at(route_of(request)), std::move(wake));
  completion->start(std::move(request.body), request_id_of(request));
  return completion;
}

HttpHeaders HttpRoutes::common_headers(const HttpRequest& head) const {
  HttpHeaders headers;
  if (const std::string id = request_id_of(head); !id.empty())
    headers.emplace_back("X-Request-Id", id);
  if (!origins_.empty()) headers.emplace_back("Vary", "Origin");
  if (origins_.admits(head.origin)) {
    headers.emplace_back("Access-Control-Allow-Origin", head.origin);
    headers.emplace_back("Access-Control-Expose-Headers", "X-Request-Id");
  }
  return headers;
}

HttpPart HttpRoutes::refuse(int status, const std::string& message) {
  return refusal_at("", {status, message});
}

void HttpRoutes::require_access(const HttpRequest& head) const {
  if (!api_key_.admits(head.authorization) && !api_key_.admits("Bearer " + head.api_key)) {
    throw ApiError(401, std::string(kApiKeyRefusal), {.code = "invalid_api_key"});
  }
  if (!api_key_.is_required() && !has_trusted_origin(head) && !origins_.admits(head.origin)) {
    throw ApiError(403,
                   "without an api_key, this server answers a browser only from its own page, "
                   "opened at an IP address or a name without dots, such as localhost, or from "
                   "the allowed_origins of its config");
  }
}

HttpPart HttpRoutes::get(const std::string& path) const {
  if (path == "/") return playground_file("text/html", kPlaygroundHtml);
  if (path == "/playground.css") return playground_file("text/css", kPlaygroundCss);
  if (path == "/playground.js") return playground_file("text/javascript", kPlaygroundJs);
  if (path == "/metrics") {
    return make_response("text/plain; version=0.0.4; charset=utf-8", service_.metrics().render());
  }
  if (path == "/version") return json_response(JsonObject{{"version", OUTRIDER_VERSION}});
  if (path == "/health") {
    service_.model();  // throws the reason, unless the service takes requests
    return json_response(JsonObject{{"status", "ready"}});
  }
  if (path == "/v1/models") {
    const JsonList models = {describe_model(service_.model(), started_)};
    return json_response(JsonObject{{"object", "list"}, {"data", models}});
  }
  if (path.starts_with(kModelPrefix)) {
    require_model(path.substr(kModelPrefix.size()), service_.model().name);
    return json_response(describe_model(service_.model(), started_));
  }
  std::string paths = "/v1/models";
  for (const ApiEndpoint& endpoint : kEndpoints) paths += concat(", ", endpoint.path);
  throw ApiError(404, concat("there is no ", quote_excerpt(path), "; the API has ", paths));
}

}  // namespace outrider
