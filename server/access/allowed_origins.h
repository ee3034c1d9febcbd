#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// The origins whose web pages may call the API.
class AllowedOrigins {
 public:
  AllowedOrigins() = default;
  // Takes the config's value: nothing, an origin, "*", or a JSON list of those. Throws
  // kInvalidArgument for an entry that no browser would send.
  explicit AllowedOrigins(const std::string& setting);

  bool admits(std::string_view origin) const;
  bool empty() const { return origins_.empty(); }

 private:
  std::vector<std::string> origins_;
};

}  // namespace outrider
