#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/json_node.h"

namespace outrider {

// The "normalizer" of a tokenizer.json: rewrites text before it is split.
class Normalizer {
 public:
  using Step = std::function<std::string(std::string_view)>;

  explicit Normalizer(const JsonNode& node);

  std::string apply(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace outrider
