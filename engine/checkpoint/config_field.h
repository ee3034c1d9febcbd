#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"

namespace outrider {

// One key of a config.json, with its full name for messages. Null counts as not given.
class ConfigField {
 public:
  // The whole of a file in the folder.
  static ConfigField read(const std::filesystem::path& folder, const char* name = "config.json");

  ConfigField operator[](const std::string& key) const;

  bool absent() const { return value_ == nullptr; }
  bool given() const;
  bool has_content() const;
  bool is_flag() const;

  // A list's items, or a single value as a list of one.
  std::vector<ConfigField> items() const;
  std::vector<std::string> keys() const;

  bool flag(bool fallback = false) const;
  std::string text(const std::string& fallback = "") const;
  double number(std::optional<double> fallback = {}) const;
  int integer(int least, int most, std::optional<int> fallback = {}) const;

  template <class... Parts>
  void check(bool condition, const Parts&... reason) const {
    if (!condition) refuse(reason...);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    fail(ErrorCode::kInvalidArgument, name_, " is ", shown(), ": ", reason...);
  }

 private:
  ConfigField(std::shared_ptr<const nlohmann::json> document, const nlohmann::json* value,
              std::string name);

  std::string shown() const;

  std::shared_ptr<const nlohmann::json> document_;
  const nlohmann::json* value_;
  std::string name_;
};

}  // namespace outrider
