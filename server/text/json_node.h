#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "server/text/json_tape.h"

namespace outrider {

// A view of one value in a JSON file. Reading it as the wrong type throws kInvalidArgument with
// its key path, such as "model.merges[3]". An absent value reads as null.
class JsonNode {
 public:
  // Calls `read` with the file's top object, and adds the file's name to any Error.
  static void read_file(const std::filesystem::path& file,
                        const std::function<void(const JsonNode&)>& read);

  bool is_null() const { return kind() == JsonKind::kNull; }
  bool is_string() const { return kind() == JsonKind::kString; }

  bool flag() const;
  bool flag_or(bool fallback) const { return is_null() ? fallback : flag(); }
  double number() const;
  int32_t index() const;  // an integer from 0 up
  std::string_view string() const;

  // For an object.
  JsonNode operator[](std::string_view key) const;
  std::vector<JsonNode> members() const;
  std::string_view key() const;  // of a member

  // For an array.
  std::vector<JsonNode> elements() const;

  // The message continues the key path: reject("must be even").
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail(ErrorCode::kInvalidArgument, path(), " ", parts...);
  }

  template <class... Parts>
  void check(bool condition, const Parts&... parts) const {
    if (!condition) reject(parts...);
  }

  // For a string that names something we lack.
  [[noreturn]] void reject_as_unsupported() const { reject('"', string(), "\" is not supported"); }

 private:
  JsonNode(const JsonTape& tape, size_t position, std::string absent_keys = "")
      : tape_(&tape), position_(position), absent_keys_(std::move(absent_keys)) {}

  const JsonValue& value() const { return tape_->values[position_]; }
  JsonKind kind() const { return absent_keys_.empty() ? value().kind : JsonKind::kNull; }
  std::vector<JsonNode> children() const;
  std::string path() const;

  const JsonTape* tape_;
  size_t position_;
  std::string absent_keys_;  // for an absent value, ".a.b" leads to it from the one at position_
};

}  // namespace outrider
