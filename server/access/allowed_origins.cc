#include "server/access/allowed_origins.h"

#include <algorithm>

#include "core/ascii.h"
#include "server/json/field.h"
#include "server/json/parse.h"

namespace outrider {

AllowedOrigins::AllowedOrigins(const std::string& setting) {
  if (setting.empty()) return;
  const JsonTree list =
      setting.starts_with('[') ? parse_json(setting, "allowed_origins") : JsonList(1, setting);
  for (const JsonField& entry : JsonField(list, "allowed_origins").elements(kMaxJsonValues)) {
    std::string origin = to_lower_ascii(entry.as<std::string>());
    if (origin.ends_with('/')) origin.pop_back();  // as an address bar shows it
    const size_t scheme_end = origin.find("://");
    const bool is_origin = is_plain_ascii(origin) && scheme_end != origin.npos &&
                           origin.find_first_of("/*,", scheme_end + 3) == origin.npos;
    entry.check(origin == "*" || is_origin, "must be * or like https://chat.example.com:8443, not ",
                entry.json().dump());
    origins_.push_back(std::move(origin));
  }
}

bool AllowedOrigins::admits(std::string_view origin) const {
  return !origin.empty() && is_plain_ascii(origin) &&
         std::ranges::any_of(origins_, [&](const std::string& allowed) {
           return allowed == "*" || allowed == origin;
         });
}

}  // namespace outrider
