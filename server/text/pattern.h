#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "server/text/json_node.h"

struct pcre2_real_code_8;

namespace outrider {

// A regular expression or fixed string of a tokenizer.json. These are written for Oniguruma and
// run on PCRE2, so syntax that means different things to the two is refused.
class Pattern {
 public:
  using Visit = std::function<void(std::string_view part, bool is_match)>;

  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text) { return {text, true}; }
  static Pattern read(const JsonNode& node);  // {"Regex": ...} or {"String": ...}

  // Cuts valid UTF-8 into matches, which may be empty, and the stretches between them.
  void partition(std::string_view text, const Visit& visit) const;

 private:
  Pattern(std::string_view source, bool is_literal);

  std::shared_ptr<const pcre2_real_code_8> code_;
  bool is_literal_;
};

}  // namespace outrider
