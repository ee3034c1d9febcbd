#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// What one byte, rewritten or not, remembers of its place in the text that is being encoded.
struct ByteOrigin {
  bool plain : 1 = false;  // in a range where special tokens stay text
  bool first : 1 = false;  // the very start
};

// Text with the origin of each byte.
struct TracedView {
  std::string_view text;
  std::span<const ByteOrigin> origins;

  // `part` must be a view into `text`.
  TracedView narrow(std::string_view part) const {
    return {part, origins.subspan(part.data() - text.data(), part.size())};
  }

  bool touches_plain() const {
    return std::ranges::any_of(origins, [](ByteOrigin origin) { return origin.plain; });
  }
};

struct TracedText {
  std::string text;
  std::vector<ByteOrigin> origins;

  TracedView view() const { return {text, origins}; }
};

}  // namespace outrider
