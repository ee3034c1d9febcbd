#pragma once

#include <string>
#include <string_view>

namespace outrider {

// A byte-level vocabulary spells each byte as one printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);

// The inverse. A spelling with any other character, as an added token may have, stands for itself.
std::string bytes_of_spelling(std::string_view spelling);

}  // namespace outrider
