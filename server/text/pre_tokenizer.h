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
  struct Word {
    std::string_view text;
    bool is_first = false;  // it begins the text that is being encoded
  };
  using Emit = std::function<void(Word)>;
  using Step = std::function<void(Word, const Emit&)>;

  explicit PreTokenizer(const JsonNode& node);

  // No word is empty, and each is valid only during its call.
  void split(Word whole, const Emit& emit) const { split_from(0, whole, emit); }

  bool is_byte_level() const { return is_byte_level_; }

 private:
  void split_from(size_t step, Word whole, const Emit& emit) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace outrider
