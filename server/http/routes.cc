#include "server/http/routes.h"

#include <nlohmann/json.hpp>

#include "playground-files.h"
#include "server/http/openai/completion.h"
#include "server/http/openai/errors.h"
#include "server/http/openai/responses.h"
#include "server/http/origin.h"

namespace outrider {
namespace {

constexpr std::string_view kCompletionsPath = "/v1/completions";
constexpr std::string_view kChatPath = "/v1/chat/completions";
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

nlohmann::json describe_model(const ServedModel& model, std::time_t created) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "outrider"},
          {"max_model_len", model.config.max_model_len},
          {"supports_chat", model.supports_chat()}};
}

HttpPart refuse_method(const HttpRequest& head, const std::string& allowed) {
  HttpPart response = error_response(ApiError(405, concat(head.path, " takes only ", allowed)));
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace

std::optional<HttpPart> HttpRoutes::answer(const HttpRequest& head) {
  try {
    if (head.path.starts_with("/v1/")) require_access(head);
    if (head.path == kCompletionsPath || head.path == kChatPath) {
      if (head.method == "POST") return std::nullopt;
      return refuse_method(head, "POST");
    }
    HttpPart response = get(head.path);
    return head.method == "GET" ? std::move(response) : refuse_method(head, "GET, HEAD");
  } catch (const std::exception& cause) {
    return error_response(as_api_error(cause));
  }
}

std::shared_ptr<HttpSource> HttpRoutes::start(HttpRequest request, HttpWake wake) {
  const auto kind = request.path == kChatPath ? CompletionKind::kChat : CompletionKind::kText;
  const auto completion = std::make_shared<Completion>(service_, formatter_, std::move(wake));
  completion->start(kind, std::move(request.body));
  return completion;
}

HttpPart HttpRoutes::refuse(int status, const std::string& message) {
  return error_response(ApiError(status, message));
}

void HttpRoutes::require_access(const HttpRequest& head) const {
  if (!api_key_.admits(head.authorization)) {
    throw ApiError(401, std::string(kApiKeyRefusal), {.code = "invalid_api_key"});
  }
  if (!api_key_.is_required() && !has_trusted_origin(head)) {
    throw ApiError(403,
                   "without an api_key, this server answers a browser only from its own page, "
                   "opened at an IP address or a name without dots, such as localhost");
  }
}

HttpPart HttpRoutes::get(const std::string& path) const {
  if (path == "/") return playground_file("text/html", kPlaygroundHtml);
  if (path == "/playground.css") return playground_file("text/css", kPlaygroundCss);
  if (path == "/playground.js") return playground_file("text/javascript", kPlaygroundJs);
  if (path == "/metrics") {
    return make_response("text/plain; version=0.0.4; charset=utf-8", service_.metrics().render());
  }
  if (path == "/health") {
    service_.model();  // throws the reason, unless the service takes requests
    return json_response({{"status", "ready"}});
  }
  if (path == "/v1/models") {
    const auto models = nlohmann::json::array({describe_model(service_.model(), started_)});
    return json_response({{"object", "list"}, {"data", models}});
  }
  if (path.starts_with(kModelPrefix)) {
    require_model(path.substr(kModelPrefix.size()), service_.model().name);
    return json_response(describe_model(service_.model(), started_));
  }
  throw ApiError(404, concat("there is no ", quote_excerpt(path), "; the API has /v1/models, ",
                             kCompletionsPath, " and ", kChatPath));
}

}  // namespace outrider
