#include "server/http/openai/responses.h"

#include <nlohmann/json.hpp>

namespace outrider {
namespace {

// An error may quote a path or a part of a string, which need not be UTF-8.
std::string to_text(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

const char* error_type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

nlohmann::json error_object(const ApiError& error) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? nlohmann::json() : nlohmann::json(text);
  };
  return {{"error",
           {{"message", error.what()},
            {"type", error_type_of(error.status())},
            {"param", or_null(error.details().param)},
            {"code", or_null(error.details().code)}}}};
}

}  // namespace

HttpPart make_response(const std::string& content_type, std::string body) {
  return {.headers = {{"Content-Type", content_type},
                      {"Cache-Control", "no-store"},
                      {"X-Content-Type-Options", "nosniff"}},
          .body = std::move(body)};
}

HttpPart json_response(const nlohmann::json& body) {
  return make_response("application/json", to_text(body));
}

HttpPart error_response(const ApiError& error) {
  HttpPart response = json_response(error_object(error));
  response.status = error.status();
  if (error.status() == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

std::string json_event(const nlohmann::json& data) { return "data: " + to_text(data) + "\n\n"; }

std::string error_event(const ApiError& error) { return json_event(error_object(error)); }

HttpPart event_stream() {
  HttpPart first = make_response("text/event-stream", "");
  first.headers.emplace_back("X-Accel-Buffering", "no");  // or nginx would hold the tokens back
  first.is_last = false;
  return first;
}

}  // namespace outrider
