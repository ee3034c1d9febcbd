#include "server/http/openai/body_field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/json_file.h"
#include "server/http/openai/limits.h"

namespace outrider {
namespace {

using IntLimits = std::numeric_limits<int>;

// A tree takes many times the memory of its text, and its readers recurse.
void check_shape(std::string_view body) {
  int depth = 0;
  size_t values = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char c = body[i];
    if (c == '\\') ++i;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    const bool opens = c == '[' || c == '{';
    depth += opens ? 1 : (c == ']' || c == '}' ? -1 : 0);
    values += opens || c == ',' ? 1 : 0;
    require(depth <= kMaxBodyDepth, "the body nests deeper than ", kMaxBodyDepth, " levels");
  }
  require(values <= kMaxBodyValues, "the body holds more than ", kMaxBodyValues, " values");
}

// Some clients have only one kind of number, and write 5 as 5.0.
bool is_integer_in(const nlohmann::json& value, double least, double most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::trunc(number) && number >= least && number <= most;
}

}  // namespace

nlohmann::json parse_body(std::string_view body) {
  check_shape(body);
  try {
    return nlohmann::json::parse(body);
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kInvalidArgument, "the body is not JSON: ", excerpt(syntax_problem(error)));
  }
}

BodyField::operator bool() const { return !value_->is_null(); }

template <>
bool BodyField::as<bool>() const {
  check(value_->is_boolean(), "must be true or false");
  return value_->get<bool>();
}

template <>
int BodyField::as<int>() const {
  check(is_integer_in(*value_, IntLimits::min(), IntLimits::max()), "must be a 32-bit integer");
  return value_->get<int>();
}

template <>
uint64_t BodyField::as<uint64_t>() const {
  constexpr double kLargestExact = 0x1p53;
  check(value_->is_number_integer() || is_integer_in(*value_, 0, kLargestExact),
        "must be a 64-bit integer");
  return value_->get<uint64_t>();
}

template <>
float BodyField::as<float>() const {
  check(value_->is_number(), "must be a number");
  check(std::abs(value_->get<double>()) <= std::numeric_limits<float>::max(), "is too large");
  return value_->get<float>();
}

template <>
std::string BodyField::as<std::string>() const {
  check(value_->is_string(), "must be a string");
  return value_->get<std::string>();
}

int BodyField::integer_in(int least, int most) const {
  check(is_integer_in(*value_, least, most), "must be an integer from ", least, " to ", most);
  return value_->get<int>();
}

std::vector<BodyField> BodyField::elements(size_t most) const {
  check_list(most);
  std::vector<BodyField> fields;
  for (size_t i = 0; i < value_->size(); ++i) fields.push_back(element(i));
  return fields;
}

std::vector<int> BodyField::integers(size_t most) const {
  check_list(most);
  std::vector<int> numbers;
  for (const nlohmann::json& entry : *value_) {
    // Only a fault pays for a path: a prompt may have a million entries.
    const bool is_valid = is_integer_in(entry, IntLimits::min(), IntLimits::max());
    numbers.push_back(is_valid ? entry.get<int>() : element(numbers.size()).as<int>());
  }
  return numbers;
}

BodyField BodyField::take(const std::string& key) {
  static const nlohmann::json absent;
  check(value_->is_object(), "must be an object");
  taken_.push_back(key);
  const auto found = value_->find(key);
  return member(found != value_->end() ? *found : absent, key);
}

void BodyField::refuse_untaken() const {
  for (const auto& [key, value] : value_->items()) {
    if (value.is_null() || std::ranges::find(taken_, key) != taken_.end()) continue;
    member(value, excerpt(key)).reject("is not supported");
  }
}

void BodyField::check_list(size_t most) const {
  check(value_->is_array(), "must be a list");
  check(value_->size() <= most, "has ", value_->size(), " entries, and the limit is ", most);
}

BodyField BodyField::element(size_t index) const {
  return BodyField((*value_)[index], concat(path_, '[', index, ']'));
}

BodyField BodyField::member(const nlohmann::json& value, std::string_view key) const {
  return BodyField(value, (path_.empty() ? "" : path_ + '.').append(key));
}

}  // namespace outrider
