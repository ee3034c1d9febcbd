#include "server/http/api/parts.h"

namespace outrider {

HttpPart make_response(const std::string& content_type, std::string body) {
  return {.headers = {{"Content-Type", content_type},
                      {"Cache-Control", "no-store"},
                      {"X-Content-Type-Options", "nosniff"}},
          .body = std::move(body)};
}

HttpPart json_response(const JsonTree& body) {
  return make_response("application/json", body.dump());
}

HttpPart error_response(int status, const JsonTree& body) {
  HttpPart response = json_response(body);
  response.status = status;
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

std::string json_event(const JsonTree& data) { return "data: " + data.dump() + "\n\n"; }

std::string typed_event(const JsonTree& data) {
  return "event: " + data["type"].string() + '\n' + json_event(data);
}

HttpPart event_stream() {
  HttpPart first = make_response("text/event-stream", "");
  first.headers.emplace_back("X-Accel-Buffering", "no");  // or nginx would hold the tokens back
  first.is_last = false;
  return first;
}

}  // namespace outrider
