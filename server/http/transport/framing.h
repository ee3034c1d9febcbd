#pragma once

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <string>

#include "server/http/transport/handler.h"
#include "server/http/transport/listener.h"

// Between bytes and the handler's types. Nothing here touches a socket.

namespace outrider {

namespace beast = boost::beast;

// Its body grows as bytes arrive. A string_body would reserve whatever Content-Length claims.
using RequestParser =
    beast::http::request_parser<beast::http::basic_dynamic_body<beast::flat_buffer>>;

// These need a parser that has the whole head.
HttpRequest head_of(const RequestParser& parser);
bool expects_continue(const RequestParser& parser);

struct HttpRefusal {
  int status = 0;
  std::string message;
};

HttpRefusal refusal_for(boost::system::error_code parse_error, const HttpLimits& limits);

// Frames the parts of one response: by its length if it has only one, and otherwise in chunks.
class ResponseFramer {
 public:
  ResponseFramer() = default;  // for a request whose head could not be read
  ResponseFramer(const RequestParser& parser, HttpHeaders common_headers);

  std::string frame(HttpPart part);

  bool has_begun() const { return has_begun_; }
  bool keeps_alive() const { return keeps_alive_; }
  void close_afterwards() { keeps_alive_ = false; }

 private:
  std::string frame_head(const HttpPart& first);

  bool keeps_alive_ = false;
  HttpHeaders common_headers_;
  bool knows_chunks_ = false;  // HTTP/1.0 does not
  bool wants_body_ = true;
  bool has_begun_ = false;
  bool is_chunked_ = false;
};

}  // namespace outrider
