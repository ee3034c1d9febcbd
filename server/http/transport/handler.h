#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// All that the rest of the server knows of HTTP's connections and framing.

namespace outrider {

// The headers are those that a handler needs. An absent one is empty.
struct HttpRequest {
  std::string method;  // a HEAD request reads as GET
  std::string path;    // percent-decoded, without the query
  std::string host;
  std::string origin;
  std::string authorization;
  std::string api_key;       // x-api-key
  std::string request_id;    // x-request-id
  std::string cors_headers;  // access-control-request-headers
  std::string body;
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// A whole response, or one part of it. Only the first part's status and headers count.
struct HttpPart {
  int status = 200;
  HttpHeaders headers;
  std::string body;
  bool is_last = true;
};

// A response that takes time. The connection pulls a part whenever it has sent the one before, and
// drops the source after sending the last, or as soon as the client has gone.
class HttpSource {
 public:
  virtual ~HttpSource() = default;

  // Nothing, if no part is ready: the source must then call its HttpWake once there may be one.
  virtual std::optional<HttpPart> next() = 0;

  // Asked after a wake. If so, and the client has not taken the last part, the connection closes.
  virtual bool is_cut_off() const { return false; }
};

// Any thread may call it, at any time, even after the connection and its listener have gone.
using HttpWake = std::function<void()>;

// Called on threads that all connections share, so it must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Answers from the request's head, or returns nothing to have its body read and start() called.
  virtual std::optional<HttpPart> answer(const HttpRequest& head) = 0;
  virtual std::shared_ptr<HttpSource> start(HttpRequest request, HttpWake wake) = 0;

  // Headers for whatever response this request gets.
  virtual HttpHeaders common_headers(const HttpRequest& /*head*/) const { return {}; }

  // The response to a request that is malformed or past a limit.
  virtual HttpPart refuse(int status, const std::string& message) = 0;
};

}  // namespace outrider
