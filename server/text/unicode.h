#pragma once

#include <string>
#include <string_view>

namespace outrider {

// All text here is valid UTF-8.

struct NormalForm {
  bool composed;       // NFC and NFKC
  bool compatibility;  // NFKC and NFKD
};

std::string to_normal_form(std::string_view text, NormalForm form);

// Each character on its own, so a final sigma is not special.
std::string to_lowercase(std::string_view text);

std::string_view strip_leading_space(std::string_view text);
std::string_view strip_trailing_space(std::string_view text);

// Whether the first or last character is a letter, mark, digit or connector. False for no text.
bool starts_with_word(std::string_view text);
bool ends_with_word(std::string_view text);

}  // namespace outrider
