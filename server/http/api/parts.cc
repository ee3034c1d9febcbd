#include "server/http/api/parts.h"

namespace outrider {
namespace {

// Estimates the size of the value's JSON text. Too low only if a string has many escapes.
size_t likely_bytes(const JsonTree& value) {
  constexpr size_t kBytesPerValue = 32;
  size_t bytes = kBytesPerValue + value.text_bytes() / 8 * 9;
  for (const JsonTree& item : value.list()) bytes += likely_bytes(item);
  for (const JsonMember& member : value.members())
    bytes += member.key.size() + likely_bytes(member.value);
  return bytes;
}

}  // namespace

HttpPart make_response(const std::string& content_type, std::string body) {
  return {.headers = {{"Content-Type", content_type},
                      {"Cache-Control", "no-store"},
                      {"X-Content-Type-Options", "nosniff"}},
          .body = std::move(body)};
}

HttpPart json_response(const JsonTree& body) {
  // A long text that grew as it was written, or had to move for the head, would be held twice.
  constexpr size_t kHeadBytes = 1024;
  std::string text;
  text.reserve(likely_bytes(body) + kHeadBytes);
  body.dump_to(text);
  return make_response("application/json", std::move(text));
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
