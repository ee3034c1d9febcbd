#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"
#include "server/hub/interruption.h"
#include "server/hub/settings.h"

namespace outrider {

// A failure that another try may mend.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds wait = {})
      : Error(ErrorCode::kUnavailable, message), wait_(wait) {}

  // How long the hub asks us to stay away. 0 if it does not say.
  std::chrono::seconds wait() const { return wait_; }

 private:
  std::chrono::seconds wait_;
};

struct HubResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // names in lower case

  bool ok() const { return status >= 200 && status < 300; }
  std::string header(const std::string& name) const;  // empty if absent
};

struct HubRequest {
  std::string path;                // below the endpoint, already escaped
  std::chrono::seconds timeout{};  // the longest silence
  int64_t first_byte = 0;
  std::string final_header;  // a redirect that has this header is not followed
  // Takes the body of a successful response. Without it, only the headers are asked for.
  std::function<void(const HubResponse&, std::string_view)> receive;
};

// Requests to the hub. They follow redirects, and carry the token only to the hub's own scheme,
// host and port. Errors never quote an address beyond its host, since the rest may be a secret.
class HubClient {
 public:
  // Both arguments must outlive it.
  HubClient(const HubSettings& settings, const Interruption& interruption);

  // Returns a response of any status. Throws TransientError if the connection fails or stalls.
  // If the hub refuses the token but answers without it, the token is left out from then on.
  HubResponse send(const HubRequest& request);

 private:
  HubResponse follow(const HubRequest& request, bool with_token);
  void prepare(const std::string& url, const HubRequest& request, bool with_token);

  const HubSettings& settings_;
  const Interruption& interruption_;
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool sends_token_ = !settings_.token.empty();
};

// Percent-encodes all but letters, digits, "-._~" and the characters of `keep`.
std::string escape_url(std::string_view text, std::string_view keep = "");

}  // namespace outrider
