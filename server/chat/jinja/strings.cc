#include "server/chat/jinja/strings.h"

#include <utf8proc.h>

#include <cstring>
#include <set>

#include "server/text/utf8.h"

namespace outrider::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_python_space(char32_t character) {
  if (character < 0x80) {
    return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
  }
  const utf8proc_category_t category = utf8proc_category(character);
  return character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(character) != kNowhere;
}

template <class Predicate>
std::string_view strip_while(std::string_view text, Ends ends, const Predicate& goes) {
  if (ends != Ends::kRight) {
    for (auto rest = text; !rest.empty() && goes(pop_front_character(rest));) text = rest;
  }
  if (ends != Ends::kLeft) {
    for (auto rest = text; !rest.empty() && goes(pop_back_character(rest));) text = rest;
  }
  return text;
}

// Removes and returns what precedes the first character that `ends_it`.
template <class Predicate>
std::string_view take_until(std::string_view& text, const Predicate& ends_it) {
  const std::string_view whole = text;
  text = strip_while(text, Ends::kLeft, std::not_fn(ends_it));
  return whole.substr(0, whole.size() - text.size());
}

bool starts_word(Casing casing, char32_t previous) {
  if (casing == Casing::kTitleMethod) {
    const utf8proc_category_t category = utf8proc_category(previous);
    return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
  }
  return casing == Casing::kTitleFilter &&
         (is_python_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

}  // namespace

std::string_view skip_characters(std::string_view text, int64_t count) {
  for (; count > 0 && !text.empty(); --count) pop_front_character(text);
  return text;
}

// string_view::find is quadratic at worst.
size_t find_text(std::string_view text, std::string_view wanted) {
  const void* match = memmem(text.data(), text.size(), wanted.data(), wanted.size());
  return match == nullptr ? kNowhere : static_cast<const char*>(match) - text.data();
}

std::string_view strip_space(std::string_view text, Ends ends) {
  return strip_while(text, ends, is_python_space);
}

MarkedText strip(const MarkedText& text, Ends ends, const Value& characters, Budget& budget) {
  if (characters.is(Value::Kind::kNone)) {
    return substring(text, strip_space(text.view(), ends), budget);
  }
  std::set<char32_t> listed;
  for (std::string_view rest = characters.view(); !rest.empty();) {
    budget.spend_step();
    listed.insert(pop_front_character(rest));
  }
  const auto is_listed = [&](char32_t character) { return listed.contains(character); };
  return substring(text, strip_while(text.view(), ends, is_listed), budget);
}

List split(const MarkedText& text, const Value& separator, int64_t max_splits, Budget& budget) {
  List parts;
  const auto add = [&](std::string_view part) {
    parts.items.emplace_back(substring(text, part, budget));
  };
  const auto may_split = [&] { return std::ssize(parts.items) != max_splits; };
  std::string_view rest = text.view();
  if (separator.is(Value::Kind::kNone)) {
    while (!(rest = strip_space(rest, Ends::kLeft)).empty()) {
      add(may_split() ? take_until(rest, is_python_space) : std::exchange(rest, ""));
    }
    return parts;
  }
  require(!separator.view().empty(), "split got an empty separator");
  for (size_t at = 0; may_split() && (at = find_text(rest, separator.view())) != kNowhere;) {
    add(rest.substr(0, at));
    rest.remove_prefix(at + separator.view().size());
  }
  add(rest);
  return parts;
}

std::vector<std::string_view> split_lines(std::string_view text, Budget& budget) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    budget.spend_bytes(sizeof(std::string_view));
    lines.push_back(take_until(text, is_line_break));
    text = skip_characters(text, text.starts_with("\r\n") ? 2 : 1);
  }
  return lines;
}

MarkedText replace(const MarkedText& text, std::string_view old, const MarkedText& replacement,
                   int64_t max_count, Budget& budget) {
  TextBuilder result(budget);
  std::string_view rest = text.view();
  for (int64_t count = 0; count != max_count; ++count) {
    budget.spend_step();
    const size_t at = find_text(rest, old);
    if (at == kNowhere) break;
    result.append(text, rest.substr(0, at));
    result.append(replacement);
    rest.remove_prefix(at + old.size());
    if (!old.empty()) continue;
    if (rest.empty()) break;
    result.append(text, pop_front_bytes(rest));  // the empty string matches between characters
  }
  result.append(text, rest);
  return result.finish();
}

MarkedText change_case(const MarkedText& text, Casing casing, Budget& budget) {
  TextBuilder result(budget);
  bool raise = casing != Casing::kLower;
  for (std::string_view rest = text.view(); !rest.empty();) {
    budget.spend_bytes(sizeof(char32_t));
    const std::string_view part = rest;
    const char32_t character = pop_front_character(rest);
    std::string spelling;
    append_character(spelling, raise ? utf8proc_toupper(character) : utf8proc_tolower(character));
    result.append_respelled(text, part, spelling);
    raise = casing == Casing::kUpper || starts_word(casing, character);
  }
  return result.finish();
}

}  // namespace outrider::jinja
