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

// Whether the key's value is an object whose members are settings of their own. Any other object is
// one value.
bool holds_further_keys(std::string_view key);

// Both read a JSON object that may have comments and trailing commas, in the order written. A file
// whose name ends in .yaml or .yml is YAML instead. An object of further keys gives a setting with
// the value "{}", and then its members.
std::vector<Setting> read_settings_file(const std::filesystem::path& path);
std::vector<Setting> read_settings_flag(std::string_view key, std::string json, std::string origin);

// "speculative_config.model" gives "--speculative-config.model".
std::string flag_of(std::string_view key);
// "max-num-seqs" gives "max_num_seqs".
std::string key_of(std::string_view name);

}  // namespace outrider
