#include "server/hub/http.h"

#include <curl/curl.h>
#include <spdlog/spdlog.h>

#include <cctype>
#include <exception>

namespace outrider {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;

// "https://host:port", with a user name and password if the address has them.
std::string_view origin_of(std::string_view url) {
  return url.substr(0, url.find_first_of("/?#", url.find("://") + 3));
}

std::string_view host_of(std::string_view url) {
  const std::string_view origin = origin_of(url);
  return origin.substr(origin.find_last_of("/@") + 1);
}

bool is_transient(CURLcode code) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return false;
    default: return true;
  }
}

// One request and its response, without redirects.
class Exchange {
 public:
  Exchange(const HubRequest& request, const Interruption& interruption, std::string_view host)
      : request_(request), interruption_(interruption), host_(host) {}

  HubResponse perform(CURL* curl) {
    curl_ = curl;
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &on_bytes<&Exchange::take_header>);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_bytes<&Exchange::take_body>);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(curl);
    if (failure_) std::rethrow_exception(failure_);
    if (code == CURLE_OK) return response_;
    const std::string message = concat(host_, ": ", curl_easy_strerror(code));
    if (is_transient(code)) throw TransientError(message);
    fail(ErrorCode::kUnavailable, message,
         code == CURLE_PEER_FAILED_VERIFICATION
             ? " (CURL_CA_BUNDLE names the certificates to trust)"
             : "");
  }

 private:
  void take_header(std::string_view line) {
    long status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    if (line.starts_with("HTTP/")) response_.headers.clear();  // a proxy's answer may come first
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    std::string name(line.substr(0, colon));
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    std::string value(line.substr(colon + 1));
    value.erase(0, value.find_first_not_of(" \t"));
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    response_.headers[name] = value;
  }

  void take_body(std::string_view bytes) {
    if (response_.ok()) request_.receive(response_, bytes);
  }

  void check_alive() const {
    interruption_.check();
    if (Clock::now() - last_heard_ < request_.timeout) return;
    throw TransientError(concat(host_, " sent nothing for ", request_.timeout.count(), " s"));
  }

  // An exception must not unwind through libcurl.
  template <class Body>
  bool succeeds(const Body& body) {
    try {
      body();
      return true;
    } catch (...) {
      failure_ = std::current_exception();
      return false;
    }
  }

  template <void (Exchange::*kTake)(std::string_view)>
  static size_t on_bytes(char* bytes, size_t /*one*/, size_t count, void* context) {
    auto& self = *static_cast<Exchange*>(context);
    const bool taken = self.succeeds([&] { (self.*kTake)({bytes, count}); });
    self.last_heard_ = Clock::now();
    return taken ? count : 0;
  }

  // Called about once a second even when nothing arrives.
  static int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Exchange*>(context);
    return self.succeeds([&] { self.check_alive(); }) ? 0 : 1;
  }

  const HubRequest& request_;
  const Interruption& interruption_;
  std::string_view host_;
  CURL* curl_ = nullptr;
  HubResponse response_;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr failure_;
};

}  // namespace

std::string HubResponse::header(const std::string& name) const {
  const auto entry = headers.find(name);
  return entry == headers.end() ? "" : entry->second;
}

HubClient::HubClient(const HubSettings& settings, const Interruption& interruption)
    : settings_(settings), interruption_(interruption), curl_(curl_easy_init(), curl_easy_cleanup) {
  ensure(curl_ != nullptr, "cannot start libcurl");
}

void HubClient::prepare(const std::string& url, const HubRequest& request, bool with_token) {
  CURL* curl = curl_.get();
  curl_easy_reset(curl);  // open connections stay
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   settings_.endpoint.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "outrider");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  if (request.first_byte > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, concat(request.first_byte, "-").c_str());
  if (!settings_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty())
    curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.ca_folder.c_str());
  if (with_token && origin_of(url) == origin_of(settings_.endpoint)) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
}

HubResponse HubClient::send(const HubRequest& request) {
  HubResponse response = follow(request, sends_token_);
  if (response.status != 401 || !sends_token_) return response;
  HubResponse anonymous = follow(request, /*with_token=*/false);
  if (anonymous.status == 401) return response;
  if (anonymous.status < 400) {
    spdlog::warn("the hub refuses the token, which may have expired; going on without it");
    sends_token_ = false;
  }
  return anonymous;
}

HubResponse HubClient::follow(const HubRequest& request, bool with_token) {
  std::string url = settings_.endpoint + request.path;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    interruption_.check();
    prepare(url, request, with_token);
    HubResponse response = Exchange(request, interruption_, host_of(url)).perform(curl_.get());
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    const bool is_final =
        !request.final_header.empty() && response.headers.contains(request.final_header);
    if (next == nullptr || is_final) return response;
    url = next;
  }
  fail(ErrorCode::kUnavailable, host_of(url), " redirects too often");
}

std::string escape_url(std::string_view text, std::string_view keep) {
  constexpr std::string_view kHex = "0123456789ABCDEF";
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::isalnum(byte) != 0 || std::string_view("-._~").find(c) != std::string_view::npos ||
        keep.find(c) != std::string_view::npos) {
      escaped += c;
    } else {
      escaped += {'%', kHex[byte / 16], kHex[byte % 16]};
    }
  }
  return escaped;
}

}  // namespace outrider
