#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "server/chat/jinja/value.h"
#include "server/text/utf8.h"

// Python's string operations, in linear time. Their results keep the marks of their operands.

namespace outrider::jinja {

enum class Ends : uint8_t { kLeft, kRight, kBoth };
enum class Casing : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitleMethod,  // a word starts after anything but a letter
  kTitleFilter,  // a word starts after white space, a hyphen or an opening bracket
};

// What follows the first `count` characters.
std::string_view skip_characters(std::string_view text, int64_t count);

// The offset of the first match, or npos.
size_t find_text(std::string_view text, std::string_view wanted);

std::string_view strip_space(std::string_view text, Ends ends);
// `characters` is a string, or none for white space.
MarkedText strip(const MarkedText& text, Ends ends, const Value& characters, Budget& budget);

// `separator` is a string, or none for runs of white space. A negative limit is no limit.
List split(const MarkedText& text, const Value& separator, int64_t max_splits, Budget& budget);
std::vector<std::string_view> split_lines(std::string_view text, Budget& budget);
MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& replacement,
                   int64_t max_count, Budget& budget);
MarkedText change_case(const MarkedText& text, Casing casing, Budget& budget);

}  // namespace outrider::jinja
