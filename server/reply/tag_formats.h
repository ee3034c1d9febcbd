#pragma once

#include <string_view>
#include <utility>

#include "server/json/tree.h"

// The formats that XGrammar's structural tags are made of.

namespace outrider {

inline JsonTree literal_format(std::string_view text) {
  return JsonObject{{"type", "const_string"}, {"value", text}};
}

inline JsonTree schema_format(JsonTree schema) {
  return JsonObject{{"type", "json_schema"}, {"json_schema", std::move(schema)}};
}

inline JsonTree sequence_format(JsonList formats) {
  return JsonObject{{"type", "sequence"}, {"elements", std::move(formats)}};
}

inline JsonTree any_format_of(JsonList formats) {
  return JsonObject{{"type", "or"}, {"elements", std::move(formats)}};
}

inline JsonTree optional_format(JsonTree format) {
  return JsonObject{{"type", "optional"}, {"content", std::move(format)}};
}

}  // namespace outrider
