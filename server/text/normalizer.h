#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/json_node.h"
#include "server/text/traced_text.h"

namespace outrider {

// The "normalizer" of a tokenizer.json: rewrites text before it is split.
class Normalizer {
 public:
  // A step goes through non-empty text in order, and says what becomes of each part that it keeps.
  using Rewrite = std::function<void(std::string_view part, std::string_view replacement)>;
  using Step = std::function<void(std::string_view text, const Rewrite&)>;

  explicit Normalizer(const JsonNode& node);

  TracedText apply(TracedView source) const;
  std::string apply(std::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace outrider
