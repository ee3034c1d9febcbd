#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace outrider {

// A view of one value in a JSON file. Reading it as the wrong type throws kInvalidArgument with
// its key path, such as "model.merges[3]". An absent value reads as null.
class JsonNode {
 public:
  // Calls `read` with the file's top object, and adds the file's name to any Error.
  static void read_file(const std::filesystem::path& file,
                        const std::function<void(const JsonNode&)>& read);

  bool is_null() const;
  bool is_string() const;

  bool flag() const;
  bool flag_or(bool fallback) const { return is_null() ? fallback : flag(); }
  double number() const;
  int32_t index() const;  // an integer from 0 up
  const std::string& string() const;

  // For an object.
  JsonNode operator[](std::string_view key) const;
  void for_each_member(const std::function<void(const std::string&, const JsonNode&)>& visit) const;

  // For an array.
  size_t length() const;
  JsonNode at(size_t position) const;

  // The message continues the key path: check(ok, "must be even").
  template <class... Parts>
  void check(bool condition, const Parts&... parts) const {
    require(condition, path_, " ", parts...);
  }

  // Refuses a string value that we do not support.
  [[noreturn]] void refuse() const;

 private:
  JsonNode(const nlohmann::json* value, std::string path, int depth);

  const nlohmann::json* value_;  // null if absent
  std::string path_;
  int depth_;
};

}  // namespace outrider
