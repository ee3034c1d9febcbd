#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "server/text/json_node.h"

namespace outrider {

// The "pre_tokenizer" of a tokenizer.json: cuts text into the words that no token may span, and
// spells them as the vocabulary does.
class PreTokenizer {
 public:
  using Emit = std::function<void(std::string_view word)>;
  using Step = std::function<void(std::string_view text, const Emit&)>;

  explicit PreTokenizer(const JsonNode& node);

  // No word is empty, and each is valid only during its call.
  void split(std::string_view text, const Emit& emit) const { split_from(0, text, emit); }

 private:
  void split_from(size_t step, std::string_view text, const Emit& emit) const;

  std::vector<Step> steps_;
};

}  // namespace outrider
