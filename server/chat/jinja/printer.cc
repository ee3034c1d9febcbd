#include "server/chat/jinja/printer.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>

#include "server/text/utf8.h"

namespace outrider::jinja {
namespace {

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(character);
  // From Zs on, the categories are the separators, controls, surrogates and private characters.
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string python_escape(char32_t character, char quote) {
  if (character == '\\' || character == char32_t(quote))
    return {'\\', static_cast<char>(character)};
  if (is_printable(character)) return "";
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  if (character == '\t') return "\\t";
  if (character <= 0xFF) return hex_escape('x', character, 2);
  return character <= 0xFFFF ? hex_escape('u', character, 4) : hex_escape('U', character, 8);
}

void print_quoted(const MarkedText& text, TextBuilder& out) {
  const auto holds = [&](char byte) { return text.view().find(byte) != std::string_view::npos; };
  const std::string_view quote = holds('\'') && !holds('"') ? "\"" : "'";
  out.append(quote);
  append_escaped(
      text, [&](char32_t character) { return python_escape(character, quote[0]); }, out);
  out.append(quote);
}

// Python's repr(value).
void print_part(const Value& value, TextBuilder& out, Budget& budget) {
  budget.spend_step();
  if (value.is(Value::Kind::kString)) return print_quoted(value.text(), out);
  if (value.is(Value::Kind::kUndefined)) return out.append("Undefined");
  print(value, out, budget);
}

void print_list(const List& list, TextBuilder& out, Budget& budget) {
  const bool is_tuple = list.flavor == List::Flavor::kTuple;
  out.append(is_tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : list.items) {
    out.append(std::exchange(separator, ", "));
    print_part(item, out, budget);
  }
  if (is_tuple && list.items.size() == 1) out.append(",");
  out.append(is_tuple ? ")" : "]");
}

void print_dict(const Dict& dict, TextBuilder& out, Budget& budget) {
  out.append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.append(std::exchange(separator, ", "));
    print_part(key, out, budget);
    out.append(": ");
    print_part(value, out, budget);
  }
  out.append("}");
}

}  // namespace

void print(const Value& value, TextBuilder& out, Budget& budget) {
  using enum Value::Kind;
  if (value.is(kUndefined)) return;
  if (value.is(kString)) return out.append(value.text());
  if (value.is(kNone)) return out.append("None");
  if (value.is(kBoolean)) return out.append(value.is_true() ? "True" : "False");
  if (value.is(kInteger)) return out.append(std::to_string(value.integer()));
  if (value.is(kFloat)) return out.append(spell_float(value.number()));
  if (value.is(kDict)) return print_dict(value.dict(), out, budget);
  if (!value.is(kList) || !value.list().is_list_or_tuple()) value.reject("something to print");
  print_list(value.list(), out, budget);
}

Value to_string(const Value& value, Budget& budget) {
  if (value.is(Value::Kind::kString)) return value;
  TextBuilder text(budget);
  print(value, text, budget);
  return text.finish();
}

std::string spell_float(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (is_plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

void append_escaped(const MarkedText& text, const std::function<std::string(char32_t)>& escape,
                    TextBuilder& out) {
  const char* unwritten = text.view().begin();
  for (std::string_view rest = text.view(); !rest.empty();) {
    const std::string_view part = rest;
    const std::string spelling = escape(pop_front_character(rest));
    if (spelling.empty()) continue;
    out.append(text, {std::exchange(unwritten, rest.begin()), part.begin()});
    out.append_respelled(text, part, spelling);
  }
  out.append(text, {unwritten, text.view().end()});
}

std::string hex_escape(char letter, char32_t code, int digits) {
  std::string text = {'\\', letter};
  while (digits-- > 0) text += "0123456789abcdef"[(code >> (4 * digits)) & 0xF];
  return text;
}

}  // namespace outrider::jinja
