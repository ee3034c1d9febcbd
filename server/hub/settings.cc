#include "server/hub/settings.h"

#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "core/ascii.h"
#include "core/error.h"
#include "core/files.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<const char*>;

// The first of these variables that is set and not empty.
std::string variable(Names names, const std::string& fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool flag_variable(Names names) {
  const std::string value = to_lower_ascii(variable(names));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

fs::path path_variable(Names names, const fs::path& fallback) {
  return expand_home(variable(names, fallback));
}

std::chrono::seconds seconds_variable(const char* name, int fallback) {
  const std::string value = variable({name}, std::to_string(fallback));
  int seconds = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), seconds);
  require(error == std::errc() && *end == '\0' && seconds > 0, name,
          " must be a positive whole number of seconds, not \"", value, "\"");
  return std::chrono::seconds(seconds);
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  require(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
          "HF_ENDPOINT must be an address that starts with https:// or http://");
  return endpoint;
}

std::string read_token(const fs::path& home) {
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string origin = "HF_TOKEN";
  std::error_code ignored;
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (token.empty() && fs::is_regular_file(file, ignored)) {
    token = read_text_file(file);
    origin = file;
  }
  constexpr std::string_view kSpace = " \t\r\n";
  token.erase(0, token.find_first_not_of(kSpace));
  token.erase(token.find_last_not_of(kSpace) + 1);
  require(is_plain_ascii(token), "the token in ", origin,
          " has a space or a character that no token has");
  return token;
}

}  // namespace

HubSettings read_hub_settings(const HubSettings& chosen) {
  const fs::path user_cache = path_variable({"XDG_CACHE_HOME"}, "~/.cache");
  const fs::path home = path_variable({"HF_HOME"}, user_cache / "huggingface");
  const fs::path cache =
      chosen.cache.empty() ? path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")
                           : chosen.cache;
  require(*cache.begin() != "~", "cannot place the model cache: set HOME or HF_HOME");
  return {.endpoint = read_endpoint(),
          .token = chosen.token.empty() ? read_token(home) : chosen.token,
          .cache = cache,
          .offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .progress_bar = !flag_variable({"HF_HUB_DISABLE_PROGRESS_BARS"}),
          .ca_file = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}),
          .ca_folder = variable({"SSL_CERT_DIR"}),
          .metadata_timeout = seconds_variable("HF_HUB_ETAG_TIMEOUT", 10),
          .download_timeout = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", 30)};
}

}  // namespace outrider
