#include "server/chat/jinja/markup.h"

#include "server/chat/jinja/printer.h"

namespace outrider::jinja {
namespace {

std::string html_escape(char32_t character) {
  if (character == '&') return "&amp;";
  if (character == '<') return "&lt;";
  if (character == '>') return "&gt;";
  if (character == '"') return "&#34;";
  return character == '\'' ? "&#39;" : "";
}

}  // namespace

Value as_markup(const Value& value, Budget& budget) {
  TextBuilder text(budget);
  print(value, text, budget);
  return text.finish_as_markup();
}

Value add_markup(const Value& left, const Value& right, Budget& budget) {
  TextBuilder sum(budget);
  for (const MarkedText* part : {&left.text(), &right.text()}) {
    if (part->is_markup()) {
      sum.append(*part);
    } else {
      append_escaped(*part, html_escape, sum);
    }
  }
  return sum.finish_as_markup();
}

}  // namespace outrider::jinja
