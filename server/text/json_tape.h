#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

enum class JsonKind : uint8_t { kNull, kFlag, kNumber, kString, kArray, kObject };

struct JsonValue {
  struct Text {  // a part of JsonTape::strings
    uint32_t offset = 0;
    uint32_t bytes = 0;
  };

  JsonKind kind = JsonKind::kNull;
  uint32_t end = 0;  // the position after this value and all that it contains
  Text key;          // for an object's member
  Text string;
  double number = 0;  // 0 or 1 for a flag
};

// A JSON file's values in the order written, each container before its contents. A tokenizer.json
// has some 600,000, and building and freeing a tree of them costs more than the rest of its load.
struct JsonTape {
  std::string_view text(JsonValue::Text part) const {
    return std::string_view(strings).substr(part.offset, part.bytes);
  }

  std::vector<JsonValue> values;
  std::string strings;
};

// Fails as read_json_object() does, and on nesting deeper than readers can recurse.
JsonTape read_json_tape(const std::filesystem::path& file);

}  // namespace outrider
