#include "server/json/tree.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "server/text/utf8.h"

namespace outrider {
namespace {

std::string spell_number(double number) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == text.npos ? text + ".0" : text;
}

void dump_string(std::string_view text, std::string& out) {
  std::string repaired;
  if (!std::ranges::all_of(text, is_ascii)) {
    std::string unfinished(text);
    repaired = take_characters(unfinished);
    if (!unfinished.empty()) repaired += kReplacementCharacter;
    text = repaired;
  }
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kEscapes = "\"\\bfnrt";
  constexpr std::string_view kHex = "0123456789abcdef";
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
      out += c;
    } else if (const size_t at = kEscaped.find(c); at != kEscaped.npos) {
      out += {'\\', kEscapes[at]};
    } else {
      out += {'\\', 'u', '0', '0', kHex[c >> 4], kHex[c & 15]};
    }
  }
  out += '"';
}

}  // namespace

JsonTree::JsonTree() = default;
JsonTree::JsonTree(std::nullptr_t) {}
JsonTree::JsonTree(bool flag) : value_(flag) {}
JsonTree::JsonTree(int64_t integer) : value_(integer) {}
JsonTree::JsonTree(uint64_t integer) : value_(static_cast<int64_t>(integer)) {
  if (integer > INT64_MAX) value_ = Number{std::to_string(integer)};
}
JsonTree::JsonTree(double finite_number) : value_(Number{spell_number(finite_number)}) {}
JsonTree::JsonTree(std::string string) : value_(std::move(string)) {}
JsonTree::JsonTree(std::string_view string) : value_(std::string(string)) {}
JsonTree::JsonTree(const char* string) : value_(std::string(string)) {}
JsonTree::JsonTree(JsonList list) : value_(std::move(list)) {}
JsonTree::JsonTree(JsonObject object) : value_(std::move(object)) {}
JsonTree::JsonTree(Number number) : value_(std::move(number)) {}
JsonTree::JsonTree(Text text) : value_(std::move(text)) {}
JsonTree::JsonTree(const JsonTree&) = default;
JsonTree::JsonTree(JsonTree&&) noexcept = default;
JsonTree& JsonTree::operator=(const JsonTree&) = default;
JsonTree& JsonTree::operator=(JsonTree&&) noexcept = default;
JsonTree::~JsonTree() = default;

bool JsonTree::is_whole_number() const { return is_number() && number() == std::trunc(number()); }

double JsonTree::number() const {
  if (kind() == Kind::kInteger) return static_cast<double>(integer());
  const std::string& text = std::get<Number>(value_).spelling;
  double parsed = 0;  // stands if the number underflows; the parser refuses one that overflows
  std::from_chars(text.data(), text.data() + text.size(), parsed);
  return parsed;
}

const JsonList& JsonTree::list() const {
  static const JsonList empty;
  return is_list() ? std::get<JsonList>(value_) : empty;
}

const JsonObject& JsonTree::members() const {
  static const JsonObject empty;
  return is_object() ? std::get<JsonObject>(value_) : empty;
}

const JsonTree* JsonTree::find(std::string_view key) const {
  const auto found = std::ranges::find(members(), key, &JsonMember::key);
  return found != members().end() ? &found->value : nullptr;
}

const JsonTree& JsonTree::operator[](std::string_view key) const {
  static const JsonTree absent;
  const JsonTree* found = find(key);
  return found != nullptr ? *found : absent;
}

JsonTree& JsonTree::set(std::string_view key, JsonTree value) {
  auto& object = std::get<JsonObject>(value_);
  if (const auto found = std::ranges::find(object, key, &JsonMember::key); found != object.end()) {
    found->value = std::move(value);
  } else {
    object.push_back({std::string(key), std::move(value)});
  }
  return *this;
}

std::string JsonTree::dump(Layout layout) const {
  std::string text;
  dump_to(text, layout);
  return text;
}

void JsonTree::dump_to(std::string& out, Layout layout) const {
  const std::string_view comma = layout == Layout::kSpaced ? ", " : ",";
  switch (kind()) {
    case Kind::kNull: out += "null"; break;
    case Kind::kFlag: out += flag() ? "true" : "false"; break;
    case Kind::kInteger: out += std::to_string(integer()); break;
    case Kind::kNumber: out += std::get<Number>(value_).spelling; break;
    case Kind::kString: dump_string(string(), out); break;
    case Kind::kText: out += std::get<Text>(value_).json; break;
    case Kind::kList:
      out += '[';
      for (const JsonTree& item : list()) {
        if (&item != &list().front()) out += comma;
        item.dump_to(out, layout);
      }
      out += ']';
      break;
    case Kind::kObject:
      out += '{';
      for (const JsonMember& member : members()) {
        if (&member != &members().front()) out += comma;
        dump_string(member.key, out);
        out += layout == Layout::kSpaced ? ": " : ":";
        member.value.dump_to(out, layout);
      }
      out += '}';
      break;
  }
}

size_t JsonTree::text_bytes() const {
  if (const auto* text = std::get_if<Text>(&value_)) return text->json.size();
  return is_string() ? string().size() : 0;
}

bool JsonTree::operator==(const JsonTree& other) const {
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind() != other.kind()) return false;
  if (is_string()) return string() == other.string();
  if (is_list()) return list() == other.list();
  if (!is_object()) return dump() == other.dump();
  return members().size() == other.members().size() &&
         std::ranges::all_of(members(), [&](const JsonMember& member) {
           const JsonTree* twin = other.find(member.key);
           return twin != nullptr && *twin == member.value;
         });
}

void JsonListWriter::add(const JsonTree& item) {
  if (text_.size() > 1) text_ += ',';
  item.dump_to(text_);
}

}  // namespace outrider
