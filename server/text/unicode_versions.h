#pragma once

namespace outrider {

// Hugging Face's `tokenizers` matches patterns by Unicode 16, normalises by Unicode 9 and
// lower-cases by Unicode 17, while PCRE2 and utf8proc may know no more than Unicode 14 and 15.
// These functions close the gaps, so that ids do not depend on the system's libraries.

// A character of the same UTF-8 length that those libraries classify as Hugging Face classifies
// this one. For most it is the character itself.
char32_t stand_in(char32_t character);

// Whether normalisation must leave this character alone, and move nothing across it.
bool is_inert_in_normalization(char32_t character);

char32_t to_lowercase(char32_t character);

}  // namespace outrider
