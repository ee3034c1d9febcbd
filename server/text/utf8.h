#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace outrider {

inline bool is_ascii(char byte) { return (byte & 0x80) == 0; }

// Throws kInvalidArgument with `what` and the offset of the first bad byte.
void require_utf8(std::string_view text, std::string_view what);

// Moves the characters of `bytes` to the result, and leaves behind one that is unfinished.
// Each longest invalid sequence becomes one U+FFFD, as the Unicode standard recommends.
std::string take_characters(std::string& bytes);

// These two need valid, non-empty text, and shorten it by the character that they return.
char32_t pop_front_character(std::string_view& text);
char32_t pop_back_character(std::string_view& text);

// Removes the first character of non-empty `text`, and returns its bytes.
std::string_view pop_front_bytes(std::string_view& text);
int64_t count_characters(std::string_view text);

void append_character(std::string& text, char32_t character);

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

}  // namespace outrider
