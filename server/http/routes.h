#pragma once

#include <ctime>

#include "server/access/access.h"
#include "server/http/api/completion.h"
#include "server/http/transport/handler.h"
#include "server/request/request_service.h"

namespace outrider {

// The APIs of OpenAI and Anthropic, health, metrics and the playground, as a thin adapter over the
// request path.
class HttpRoutes final : public HttpHandler {
 public:
  // Each route is served both with and without `root_path` in front.
  HttpRoutes(RequestService& service, const Access& access, bool strict_requests,
             const std::string& root_path = "");

  std::optional<HttpPart> answer(const HttpRequest& head) override;
  std::shared_ptr<HttpSource> start(HttpRequest request, HttpWake wake) override;
  HttpHeaders common_headers(const HttpRequest& head) const override;
  HttpPart refuse(int status, const std::string& message) override;

 private:
  std::string route_of(const HttpRequest& head) const;

  // These throw what the client is to be told.
  void require_access(const HttpRequest& head) const;
  HttpPart get(const std::string& path) const;

  RequestService& service_;
  ApiKey api_key_;
  AllowedOrigins origins_;
  std::string root_;  // "/" or "/PREFIX/"
  std::time_t started_ = std::time(nullptr);
  ApiContext context_;
};

}  // namespace outrider
