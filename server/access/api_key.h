#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider {

inline constexpr const char* kApiKeyVariable = "OUTRIDER_API_KEY";
inline constexpr std::string_view kApiKeyRefusal =
    "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"";

// `configured`, or if that is empty the environment's key, if any. Throws if no header can carry
// it.
std::string choose_api_key(const std::string& configured);

// The bearer token that clients must send. Only its digest is kept.
class ApiKey {
 public:
  // Without a key, or with an empty one, everyone is admitted.
  ApiKey() = default;
  explicit ApiKey(std::string_view key);

  bool is_required() const { return digest_.has_value(); }

  // Takes the value of the Authorization header. Its time tells nothing of the key.
  bool admits(std::string_view authorization) const;

 private:
  std::optional<std::string> digest_;
};

}  // namespace outrider
