#include "server/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/error.h"
#include "server/text/unicode_versions.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t character) {
  return utf8proc_get_property(character)->combining_class;
}

void append_decomposed(Characters& characters, char32_t character, NormalForm form) {
  std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE |
                                                      (form.compatibility ? UTF8PROC_COMPAT : 0));
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(character, parts.data(), std::ssize(parts), options, nullptr);
  ensure(count >= 0 && count <= std::ssize(parts), "cannot decompose a character");
  characters.insert(characters.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void sort_marks(Characters& characters) {
  const auto is_mark = [](utf8proc_int32_t character) { return combining_class(character) != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    std::stable_sort(begin, end,
                     [](auto a, auto b) { return combining_class(a) < combining_class(b); });
  }
}

// Finishes normalising decomposed characters, and moves them to `text`.
void move_normalized(Characters& characters, NormalForm form, std::string& text) {
  sort_marks(characters);
  if (form.composed) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters), options));
  }
  for (const utf8proc_int32_t character : characters) append_character(text, character);
  characters.clear();
}

bool is_space(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word(char32_t character) {
  const auto within = [&](char32_t first, char32_t last) {
    return first <= character && character <= last;
  };
  const utf8proc_category_t category = utf8proc_category(stand_in(character));
  const bool joiner = within(0x200C, 0x200D);
  const bool enclosed_letter = within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
                               within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  // The categories from Lu to Nl are the letters, the marks, Nd and Nl.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

}  // namespace

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::all_of(text.begin(), text.end(), is_ascii)) return std::string(text);
  std::string result;
  Characters decomposed;
  while (!text.empty()) {
    const char32_t character = pop_front_character(text);
    if (is_inert_in_normalization(character)) {
      move_normalized(decomposed, form, result);
      append_character(result, character);
    } else {
      append_decomposed(decomposed, character, form);
    }
  }
  move_normalized(decomposed, form, result);
  return result;
}

std::string to_lowercase(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t character = pop_front_character(text);
    append_character(result, to_lowercase(character));
    if (character == U'İ') append_character(result, 0x307);  // it keeps its dot
  }
  return result;
}

std::string_view strip_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop_front_character(rest));) {
    text = rest;
  }
  return text;
}

std::string_view strip_trailing_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(pop_back_character(rest));) {
    text = rest;
  }
  return text;
}

bool starts_with_word(std::string_view text) {
  return !text.empty() && is_word(pop_front_character(text));
}

bool ends_with_word(std::string_view text) {
  return !text.empty() && is_word(pop_back_character(text));
}

}  // namespace outrider
