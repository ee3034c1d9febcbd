// One thread follows every stream. While the clock runs it only notes when bytes arrive: bodies are
// written beforehand, and events are parsed afterwards.

#include <curl/curl.h>

#include <chrono>
#include <cmath>
#include <deque>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "server/access/api_key.h"
#include "server/commands/bench/load_client.h"
#include "server/commands/bench/openai_wire.h"

namespace outrider {
namespace {

constexpr long kConnectTimeoutSeconds = 10;
constexpr long kLongestSilenceSeconds = 600;

// One HTTP request. It leaves its `multi` handle when it is destroyed.
class Transfer {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  Transfer(std::string url, std::string body) : url_(std::move(url)), body_(std::move(body)) {}
  Transfer(const Transfer&) = delete;
  ~Transfer() { close(); }

  void start(CURLM* multi, curl_slist* headers, const std::string& ca_file, TimePoint run_start) {
    multi_ = multi;
    run_start_ = run_start;
    curl_ = curl_easy_init();
    ensure(curl_ != nullptr, "cannot start libcurl");
    curl_easy_setopt(curl_, CURLOPT_URL, url_.c_str());
    curl_easy_setopt(curl_, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl_, CURLOPT_LOW_SPEED_TIME, kLongestSilenceSeconds);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, &receive);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_PRIVATE, this);
    if (is_loopback(url_.substr(url_.find("//") + 2))) curl_easy_setopt(curl_, CURLOPT_PROXY, "");
    if (!ca_file.empty()) curl_easy_setopt(curl_, CURLOPT_CAINFO, ca_file.c_str());
    if (!body_.empty()) curl_easy_setopt(curl_, CURLOPT_POSTFIELDS, body_.c_str());
    curl_multi_add_handle(multi_, curl_);
  }

  // Throws unless the server said 200.
  void end(CURLcode result) {
    long status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
    close();
    if (result != CURLE_OK) fail(ErrorCode::kUnavailable, "--url: ", curl_easy_strerror(result));
    if (status == 200) return;
    std::string message = error_message(whole_reply());
    if (message.find("cache_salt") != std::string::npos) message += " (--keep-cache sends none)";
    if (status == 401) message += concat(" (pass --api-key, or set ", kApiKeyVariable, ')');
    fail(ErrorCode::kUnavailable, "--url: HTTP ", status, ": ", message);
  }

  const std::vector<Received>& received() const { return received_; }

  std::string whole_reply() const {
    std::string reply;
    for (const Received& part : received_) reply += part.bytes;
    return reply;
  }

 private:
  static size_t receive(char* bytes, size_t /*one*/, size_t count, void* context) noexcept {
    auto& self = *static_cast<Transfer*>(context);
    const std::chrono::duration<double> at = std::chrono::steady_clock::now() - self.run_start_;
    self.received_.push_back({at.count(), std::string(bytes, count)});
    return count;
  }

  void close() {
    if (curl_ == nullptr) return;
    curl_multi_remove_handle(multi_, curl_);
    curl_easy_cleanup(std::exchange(curl_, nullptr));
  }

  std::string url_;
  std::string body_;  // empty for GET
  CURLM* multi_ = nullptr;
  CURL* curl_ = nullptr;
  TimePoint run_start_;
  std::vector<Received> received_;
};

// "http://host:8000" means "http://host:8000/v1".
std::string base_url_of(std::string url) {
  require(url.starts_with("http://") || url.starts_with("https://"),
          "--url must start with http:// or https://");
  while (url.ends_with('/')) url.pop_back();
  return url.find('/', url.find("//") + 2) == std::string::npos ? url + "/v1" : url;
}

class OpenAiClient final : public LoadClient {
 public:
  OpenAiClient(const Endpoint& endpoint, const BenchOptions& options)
      : base_url_(base_url_of(options.url)),
        ca_file_(expand_home(endpoint.tls_ca)),
        model_(options.model),
        vocab_size_(options.vocab_size) {
    add_header("Content-Type: application/json");
    add_header("Expect:");  // or a long prompt would first wait for "100 Continue"
    const std::string key = choose_api_key(endpoint.api_key);
    if (!key.empty()) add_header("Authorization: Bearer " + key);
    if (!model_.empty()) return;
    std::deque<Transfer> listing;
    listing.emplace_back(base_url_ + "/models", "");
    perform(listing, {.concurrency = 1});
    model_ = first_model(listing.front().whole_reply());
  }

  ServerFacts facts() const override {
    return {.description = model_ + ", through the OpenAI API",
            .model = model_,
            .vocab_size = vocab_size_};
  }

  std::vector<Trace> run(std::span<const v1::GenerateRequest> requests,
                         const Pace& pace) const override {
    std::deque<Transfer> transfers;
    for (const v1::GenerateRequest& request : requests) {
      transfers.emplace_back(base_url_ + (request.has_chat() ? "/chat" : "") + "/completions",
                             openai_body(request, model_));
    }
    const std::vector<double> sent_s = perform(transfers, pace);
    std::vector<Trace> traces(requests.size());
    for (size_t i = 0; i < traces.size(); ++i) {
      traces[i].sent_s = sent_s[i];
      read_openai_stream(transfers[i].received(), traces[i]);
    }
    return traces;
  }

 private:
  void add_header(const std::string& header) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  }

  // Returns when each was sent.
  std::vector<double> perform(std::deque<Transfer>& transfers, const Pace& pace) const {
    constexpr double kLongestPollSeconds = 1;
    const auto start = std::chrono::steady_clock::now();
    std::vector<double> sent_s;
    for (int open = 0; open > 0 || sent_s.size() < transfers.size();) {
      const double now_s =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      double wait_s = kLongestPollSeconds;
      if (open < pace.concurrency && sent_s.size() < transfers.size()) {
        wait_s = std::min(wait_s, pace.due_s.empty() ? 0 : pace.due_s[sent_s.size()] - now_s);
      }
      if (wait_s <= 0) {
        transfers[sent_s.size()].start(multi_.get(), headers_.get(), ca_file_, start);
        sent_s.push_back(now_s);
        ++open;
      } else {
        curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(std::ceil(wait_s * 1e3)),
                        nullptr);
      }
      open -= advance();
    }
    return sent_s;
  }

  // Returns how many transfers ended.
  int advance() const {
    int unused = 0;
    const CURLMcode code = curl_multi_perform(multi_.get(), &unused);
    ensure(code == CURLM_OK, "libcurl: ", curl_multi_strerror(code));
    int ended = 0;
    for (; const CURLMsg* message = curl_multi_info_read(multi_.get(), &unused); ++ended) {
      char* transfer = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
      reinterpret_cast<Transfer*>(transfer)->end(message->data.result);
    }
    return ended;
  }

  std::string base_url_;
  std::string ca_file_;
  std::string model_;
  int vocab_size_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
};

}  // namespace

std::unique_ptr<LoadClient> make_openai_client(const Endpoint& endpoint,
                                               const BenchOptions& options) {
  return std::make_unique<OpenAiClient>(endpoint, options);
}

}  // namespace outrider
