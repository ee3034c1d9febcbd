#include "server/http/transport/framing.h"

#include <charconv>

namespace outrider {
namespace {

constexpr unsigned kHttp11 = 11;

std::string decode_path(std::string_view target) {
  std::string_view rest = target.substr(0, target.find('?'));
  std::string path;
  while (!rest.empty()) {
    uint8_t byte = 0;
    const bool is_escape = rest.size() >= 3 && rest[0] == '%' &&
                           std::from_chars(&rest[1], &rest[2] + 1, byte, 16).ptr == &rest[2] + 1;
    path += is_escape ? static_cast<char>(byte) : rest[0];
    rest.remove_prefix(is_escape ? 3 : 1);
  }
  return path;
}

// An empty chunk would end the response.
std::string as_chunk(const std::string& bytes) {
  return bytes.empty() ? "" : concat(std::hex, bytes.size(), "\r\n", bytes, "\r\n");
}

}  // namespace

HttpRequest head_of(const RequestParser& parser) {
  using beast::http::field;
  const auto& head = parser.get();
  return {.method = head.method() == beast::http::verb::head ? "GET" : head.method_string(),
          .path = decode_path(head.target()),
          .host = head[field::host],
          .origin = head[field::origin],
          .authorization = head[field::authorization],
          .api_key = head["x-api-key"],
          .request_id = head["x-request-id"],
          .cors_headers = head[field::access_control_request_headers]};
}

bool expects_continue(const RequestParser& parser) {
  return parser.get().version() >= kHttp11 &&
         beast::iequals(parser.get()[beast::http::field::expect], "100-continue");
}

HttpRefusal refusal_for(boost::system::error_code parse_error, const HttpLimits& limits) {
  if (parse_error == beast::http::error::header_limit) {
    return {431, concat("the request's headers pass the limit of ", limits.head_bytes, " bytes")};
  }
  if (parse_error == beast::http::error::body_limit) {
    return {413, concat("the request's body passes the limit of ", limits.body_bytes, " bytes")};
  }
  return {400, "the request is not valid HTTP/1.1: " + parse_error.message()};
}

ResponseFramer::ResponseFramer(const RequestParser& parser, HttpHeaders common_headers)
    : common_headers_(std::move(common_headers)),
      knows_chunks_(parser.get().version() >= kHttp11),
      wants_body_(parser.get().method() != beast::http::verb::head) {
  // Where a proxy in front might see the body end elsewhere, what follows is not to be trusted.
  const bool has_unknown_coding =
      parser.get().count(beast::http::field::transfer_encoding) > 0 && !parser.chunked();
  keeps_alive_ = knows_chunks_ && parser.keep_alive() && !has_unknown_coding;
}

std::string ResponseFramer::frame(HttpPart part) {
  std::string bytes = std::exchange(has_begun_, true) ? "" : frame_head(part);
  if (!wants_body_) return bytes;
  if (!is_chunked_) return std::move(part.body.insert(0, bytes));
  return std::move(bytes) + as_chunk(part.body) + (part.is_last ? "0\r\n\r\n" : "");
}

std::string ResponseFramer::frame_head(const HttpPart& first) {
  is_chunked_ = !first.is_last && knows_chunks_;
  const auto status = static_cast<beast::http::status>(first.status);
  std::string head = concat("HTTP/1.1 ", first.status, ' ', obsolete_reason(status), "\r\n");
  for (const auto& [name, value] : first.headers) head += concat(name, ": ", value, "\r\n");
  for (const auto& [name, value] : common_headers_) head += concat(name, ": ", value, "\r\n");
  if (first.is_last) head += concat("Content-Length: ", first.body.size(), "\r\n");
  if (is_chunked_) head += "Transfer-Encoding: chunked\r\n";
  if (!keeps_alive_) head += "Connection: close\r\n";
  return head + "\r\n";
}

}  // namespace outrider
