#pragma once

#include <string>
#include <string_view>

namespace outrider {

// UTF-8 text with its control characters, other than newline and tab, spelled out as "\x1b".
// A terminal would obey them, and text from a model or a file is not to be trusted with that.
std::string printable(std::string_view text);

// The word, quoted if a shell needs it to be.
std::string shell_word(std::string_view word);

}  // namespace outrider
