#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// One value as the user wrote it, in a file or a flag.
struct Setting {
  std::string key;                   // dotted: "speculative_config.model"
  std::optional<std::string> value;  // a string's content, or else JSON; null leaves it out
  bool is_string = true;
  std::string origin;            // "outrider.json:3" or "--model"
  std::filesystem::path folder;  // where relative paths start; empty for the working directory
};

// Both read a JSON object that may have comments and trailing commas, and flatten it in the order
// written. A nested object gives a setting with the value "{}", and then its members.
std::vector<Setting> read_settings_file(const std::filesystem::path& path);
std::vector<Setting> read_settings_flag(std::string_view key, std::string json);

// "speculative_config.model" gives "--speculative-config.model".
std::string flag_of(std::string_view key);

}  // namespace outrider
