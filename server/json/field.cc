#include "server/json/field.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <limits>

#include "server/text/utf8.h"

namespace outrider {
namespace {

constexpr size_t kExcerptBytes = 128;

// Some clients have only one kind of number, and write 5 as 5.0.
bool is_integer_in(const JsonTree& value, double least, double most) {
  return value.is_whole_number() && value.number() >= least && value.number() <= most;
}

}  // namespace

std::string excerpt(std::string_view text) {
  std::string start(text.substr(0, kExcerptBytes));
  return take_characters(start) + (text.size() > kExcerptBytes ? "..." : "");
}

std::string quote_excerpt(std::string_view text) { return JsonTree(excerpt(text)).dump(); }

template <>
bool JsonField::as<bool>() const {
  check(value_->is_flag(), "must be true or false");
  return value_->flag();
}

template <>
int JsonField::as<int>() const {
  check(is_integer_in(*value_, INT_MIN, INT_MAX), "must be a 32-bit integer");
  return static_cast<int>(value_->number());
}

template <>
uint64_t JsonField::as<uint64_t>() const {
  constexpr double kLargestExact = 0x1p53;
  if (value_->kind() == JsonTree::Kind::kInteger) return static_cast<uint64_t>(value_->integer());
  if (is_integer_in(*value_, 0, kLargestExact)) return static_cast<uint64_t>(value_->number());
  const std::string text = value_->is_number() ? value_->dump() : "";
  uint64_t integer = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), integer);
  check(error == std::errc() && end == text.data() + text.size(), "must be a 64-bit integer");
  return integer;
}

template <>
float JsonField::as<float>() const {
  check(value_->is_number(), "must be a number");
  check(std::abs(value_->number()) <= std::numeric_limits<float>::max(), "is too large");
  return static_cast<float>(value_->number());
}

template <>
std::string JsonField::as<std::string>() const {
  check(value_->is_string(), "must be a string");
  return value_->string();
}

int JsonField::integer_in(int least, int most) const {
  check(is_integer_in(*value_, least, most), "must be an integer from ", least, " to ", most);
  return static_cast<int>(value_->number());
}

std::string JsonField::one_of(std::initializer_list<std::string_view> names) const {
  auto name = as<std::string>();
  if (std::ranges::find(names, name) != names.end()) return name;
  std::string choices;
  for (const std::string_view choice : names) {
    choices += (choices.empty() ? "" : " or ") + quote_excerpt(choice);
  }
  reject(quote_excerpt(name), " is not supported; use ", choices);
}

std::string JsonField::object_text() const {
  check(value_->is_object(), "must be an object");
  return value_->dump();
}

std::vector<JsonField> JsonField::elements(size_t most) const {
  check_list(most);
  std::vector<JsonField> fields;
  for (size_t i = 0; i < value_->list().size(); ++i) fields.push_back(element(i));
  return fields;
}

std::vector<int> JsonField::integers(size_t most) const {
  check_list(most);
  std::vector<int> numbers;
  for (const JsonTree& entry : value_->list()) {
    // Only a fault pays for a path: a prompt may have a million entries.
    numbers.push_back(is_integer_in(entry, INT_MIN, INT_MAX) ? static_cast<int>(entry.number())
                                                             : element(numbers.size()).as<int>());
  }
  return numbers;
}

JsonField JsonField::take(std::string_view key) {
  check(value_->is_object(), "must be an object");
  return member(*taken_.emplace_back(&(*value_)[key]), key);
}

void JsonField::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) take(key);
}

void JsonField::finish() const {
  for (const auto& [key, value] : value_->members()) {
    if (value.is_null() || std::ranges::find(taken_, &value) != taken_.end()) continue;
    const JsonField unknown = member(value, key);
    unknown.check(on_unknown_ != nullptr, "is not supported");
    (*on_unknown_)(unknown);
  }
}

void JsonField::refuse_unless(std::string_view key,
                              std::initializer_list<JsonTree> neutral_values) {
  const JsonField field = take(key);
  if (!field || std::ranges::find(neutral_values, field.json()) != neutral_values.end()) return;
  field.check(neutral_values.size() > 0, "is not supported");
  field.reject("is not supported, except as ", neutral_values.begin()->dump());
}

void JsonField::check_list(size_t most) const {
  check(value_->is_list(), "must be a list");
  const size_t size = value_->list().size();
  check(size <= most, "has ", size, " entries, and the limit is ", most);
}

JsonField JsonField::element(size_t index) const {
  return JsonField(value_->list()[index], path_ + '[' + std::to_string(index) + ']', on_unknown_);
}

JsonField JsonField::member(const JsonTree& value, std::string_view key) const {
  return JsonField(value, (path_.empty() ? "" : path_ + '.') + excerpt(key), on_unknown_);
}

}  // namespace outrider
