#pragma once

#include <string_view>
#include <vector>

#include "server/text/json_node.h"

namespace outrider {

// The steps of one stage of a tokenizer.json, in order. A stage is null, one step, or a
// "Sequence" that lists stages under `list_key`.
inline std::vector<JsonNode> steps_of(const JsonNode& stage, std::string_view list_key) {
  if (stage.is_null()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<JsonNode> steps;
  for (const JsonNode& inner : stage[list_key].elements()) {
    for (const JsonNode& step : steps_of(inner, list_key)) steps.push_back(step);
  }
  return steps;
}

}  // namespace outrider
