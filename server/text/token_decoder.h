#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/json_node.h"

namespace outrider {

// The "decoder" of a tokenizer.json: turns a token's spelling into the bytes that it stands for.
// Steps are supported where they can work on a stream, one token at a time.
class TokenDecoder {
 public:
  using Step = std::function<std::string(std::string_view token, bool is_first)>;

  explicit TokenDecoder(const JsonNode& node);

  // `is_first`: no token comes before it in the text.
  std::string bytes(std::string_view spelling, bool is_first) const;

  // How many spaces, at most, are taken off the start of the whole text.
  int stripped_spaces() const { return stripped_spaces_; }

  bool is_byte_level() const { return is_byte_level_; }

 private:
  std::vector<Step> steps_;
  int stripped_spaces_ = 0;
  bool is_byte_level_ = false;
};

}  // namespace outrider
