#include "server/chat/jinja/json_writer.h"

#include <algorithm>
#include <cmath>

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/comparison.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/printer.h"

namespace outrider::jinja {
namespace {

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  Value indent = nullptr;  // a string, or none for one line
  Value item_separator = ", ";
  Value key_separator = ": ";
};

std::string json_escape(char32_t character, bool ascii_only) {
  if (character > '~' && ascii_only) {
    if (character <= 0xFFFF) return hex_escape('u', character, 4);
    const char32_t offset = character - 0x10000;
    return hex_escape('u', 0xD800 + (offset >> 10), 4) +
           hex_escape('u', 0xDC00 + (offset & 0x3FF), 4);
  }
  if (character == '"' || character == '\\') return {'\\', static_cast<char>(character)};
  if (character >= ' ') return "";
  const size_t named = std::u32string_view(U"\b\f\n\r\t").find(character);
  if (named == std::u32string_view::npos) return hex_escape('u', character, 4);
  return {'\\', "bfnrt"[named]};
}

std::string json_float(double number) {
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return std::isnan(number) ? "NaN" : spell_float(number);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget)
      : style_(style), budget_(budget), out_(budget) {}

  void write(const Value& value) {
    using enum Value::Kind;
    budget_.spend_step();
    if (value.is(kNone)) return out_.append("null");
    if (value.is(kBoolean)) return out_.append(value.is_true() ? "true" : "false");
    if (value.is(kInteger)) return print(value, out_, budget_);
    if (value.is(kFloat)) return out_.append(json_float(value.number()));
    if (value.is(kString)) return write_string(value.text());
    if (value.is(kDict)) return write_dict(value.dict().entries());
    if (!value.is(kList) || !value.list().is_list_or_tuple()) value.reject("a value for tojson");
    write_between("[", value.list().items, "]");
  }

  MarkedText finish() { return out_.finish(); }

 private:
  void write(const Dict::Entry& entry) {
    const std::string_view quote = entry.first.is_integral() ? "\"" : "";
    out_.append(quote);
    write(entry.first);
    out_.append(quote);
    out_.append(style_.key_separator.text());
    write(entry.second);
  }

  void write_string(const MarkedText& text) {
    out_.append("\"");
    append_escaped(
        text, [&](char32_t character) { return json_escape(character, style_.ascii_only); }, out_);
    out_.append("\"");
  }

  void write_dict(std::vector<Dict::Entry> entries) {
    if (style_.sort_keys) {
      std::sort(entries.begin(), entries.end(), [&](const auto& left, const auto& right) {
        return std::is_lt(compare(left.first, right.first, budget_));
      });
    }
    write_between("{", entries, "}");
  }

  template <class Item>
  void write_between(std::string_view open, const std::vector<Item>& items,
                     std::string_view close) {
    out_.append(open);
    ++depth_;
    for (const Item& item : items) {
      if (&item != &items.front()) out_.append(style_.item_separator.text());
      start_line();
      write(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_.append(close);
  }

  void start_line() {
    if (style_.indent.is(Value::Kind::kNone)) return;
    out_.append("\n");
    for (int level = 0; level < depth_; ++level) {
      budget_.spend_step();
      out_.append(style_.indent.text());
    }
  }

  const JsonStyle& style_;
  Budget& budget_;
  TextBuilder out_;
  int depth_ = 0;
};

}  // namespace

Value to_json(const Value& subject, const Invocation& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] = call.bind({{"ensure_ascii", false},
                                                                        {"indent", nullptr},
                                                                        {"separators", nullptr},
                                                                        {"sort_keys", false}});
  JsonStyle style{.ascii_only = ensure_ascii.is_true(), .sort_keys = sort_keys.is_true()};
  if (!indent.is(Value::Kind::kNone)) {
    style.indent = indent.is_integral() ? multiply(" ", indent, call.budget) : indent;
    style.item_separator = ",";
  }
  if (!separators.is(Value::Kind::kNone)) {
    const std::vector<Value> pair = unpack(separators, 2, call.budget);
    style.item_separator = pair[0];
    style.key_separator = pair[1];
  }
  JsonWriter writer(style, call.budget);
  writer.write(subject);
  return writer.finish();
}

}  // namespace outrider::jinja
