#include "server/hub/repository.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>

#include "server/hub/names.h"

namespace outrider {
namespace {

constexpr size_t kMaxListingBytes = size_t{64} << 20;

// The number at the start of `text`, or -1.
int64_t leading_number(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Listing parse_listing(const std::string& body) {
  try {
    const nlohmann::json model = nlohmann::json::parse(body);
    Listing listing{.commit = model.at("sha").get<std::string>()};
    for (const nlohmann::json& file : model.at("siblings")) {
      listing.files.insert(file.at("rfilename").get<std::string>());
    }
    if (is_sha1(listing.commit)) return listing;
  } catch (const nlohmann::json::exception&) {
    // Reported below.
  }
  fail(ErrorCode::kUnavailable,
       "the hub's answer is not a commit with a list of files; check HF_ENDPOINT and any proxy");
}

// An entity tag is "value" or W/"value".
std::string unquote(std::string tag) {
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

int64_t first_byte_of(const HubResponse& response) {
  if (response.status != 206) return 0;
  const std::string range = response.header("content-range");  // "bytes 100-199/200"
  return leading_number(range.substr(range.find(' ') + 1));
}

// From `RateLimit: "api";r=0;t=55`, which says that no request is left for 55 s, or from
// `Retry-After: 55`. One second more makes up for their rounding.
std::chrono::seconds requested_wait(const HubResponse& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const size_t reset = limit.find(";r=0;t=");
  const int64_t seconds = reset != std::string::npos
                              ? leading_number(limit.substr(reset + std::strlen(";r=0;t=")))
                              : leading_number(response.header("retry-after"));
  return std::chrono::seconds(std::clamp<int64_t>(seconds, -1, INT32_MAX) + 1);
}

}  // namespace

Listing Repository::list(const std::string& revision) {
  std::string body;
  const auto append = [&](const HubResponse&, std::string_view bytes) {
    require(body.size() < kMaxListingBytes, "the hub's list of files is too long");
    body += bytes;
  };
  require_success(
      http_.send({.path = concat("/api/models/", name_, "/revision/", escape_url(revision)),
                  .timeout = settings_.metadata_timeout,
                  .receive = append}),
      concat("revision \"", revision, "\""));
  return parse_listing(body);
}

// For a large file, the hub gives the checksum and size in its redirect to the storage host.
RemoteFile Repository::describe(const std::string& commit, const std::string& file) {
  const HubResponse response = http_.send({.path = path_of(commit, file),
                                           .timeout = settings_.metadata_timeout,
                                           .final_header = "x-linked-size"});
  const bool linked = response.headers.contains("x-linked-size");
  if (!linked || response.status >= 400) require_success(response, file);
  const std::string linked_tag = response.header("x-linked-etag");
  RemoteFile remote{
      .commit = commit,
      .name = file,
      .checksum = unquote(linked_tag.empty() ? response.header("etag") : linked_tag),
      .size_bytes = leading_number(response.header(linked ? "x-linked-size" : "content-length"))};
  require(is_sha1(remote.checksum) || is_sha256(remote.checksum), "the hub gives no checksum for ",
          file);
  require(remote.size_bytes >= 0, "the hub gives no size for ", file);
  return remote;
}

void Repository::read(const RemoteFile& file, int64_t first_byte, const Receive& receive) {
  std::optional<int64_t> offset;
  const auto pass_on = [&](const HubResponse& response, std::string_view bytes) {
    if (!offset) offset = first_byte_of(response);
    receive(*offset, bytes);
    *offset += std::ssize(bytes);
  };
  require_success(http_.send({.path = path_of(file.commit, file.name),
                              .timeout = settings_.download_timeout,
                              .first_byte = first_byte,
                              .receive = pass_on}),
                  file.name);
}

std::string Repository::path_of(const std::string& commit, const std::string& file) const {
  return concat("/", name_, "/resolve/", commit, "/", escape_url(file, "/"));
}

void Repository::require_success(const HubResponse& response, const std::string& subject) const {
  if (response.ok()) return;
  const int status = response.status;
  const std::string answer = concat(" (HTTP ", status, ")");
  if (status >= 500 || status == 408 || status == 429) {
    throw TransientError(
        concat("the hub is ", status == 429 ? "limiting requests" : "failing", answer),
        requested_wait(response));
  }
  const std::string code = response.header("x-error-code");
  const std::string_view advice = settings_.token.empty()
                                      ? "set HF_TOKEN to a token that may read it"
                                      : "check that your token is valid and may read it";
  require(code != "GatedRepo", "the model is gated", answer,
          ": accept its terms on its page at the hub, and ", advice);
  require(code != "RevisionNotFound" && code != "EntryNotFound", "the model has no ", subject,
          answer);
  require(status != 403, "the hub denies access", answer, ": if the model is private or gated, ",
          advice);
  // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
  require(status != 401 && status != 404,
          "there is no such folder, and the hub shows no such model with ", subject, answer,
          ": check the spelling; if the model is private, ", advice);
  fail(ErrorCode::kUnavailable, "the hub refuses the request for ", subject, answer);
}

}  // namespace outrider
