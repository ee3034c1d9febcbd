#include "server/chat/jinja/filters.h"

#include <charconv>
#include <cmath>

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/json_writer.h"
#include "server/chat/jinja/list_filters.h"
#include "server/chat/jinja/markup.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/printer.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

Value default_filter(const Value& subject, const Invocation& call) {
  const auto [fallback, if_false] = call.bind({{"default_value", ""}, {"boolean", false}});
  const bool is_missing =
      if_false.is_true() ? !subject.is_true() : subject.is(Value::Kind::kUndefined);
  return is_missing ? fallback : subject;
}

Value length_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return length_of(subject);
}

Value string_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return to_string(subject, call.budget);
}

Value safe_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return as_markup(subject, call.budget);
}

Value trim_filter(const Value& subject, const Invocation& call) {
  const auto [characters] = call.bind({{"chars", nullptr}});
  return strip(to_string(subject, call.budget).text(), Ends::kBoth, characters, call.budget);
}

template <Casing kCasing>
Value case_filter(const Value& subject, const Invocation& call) {
  return change_case(string_filter(subject, call).text(), kCasing, call.budget);
}

Value replace_filter(const Value& subject, const Invocation& call) {
  const auto [old, replacement, count] = call.bind({{"old"}, {"new"}, {"count", nullptr}});
  Budget& budget = call.budget;
  return replace(to_string(subject, budget).text(), to_string(old, budget).view(),
                 to_string(replacement, budget).text(),
                 count.is(Value::Kind::kNone) ? -1 : count.integer(), budget);
}

Value indent_filter(const Value& subject, const Invocation& call) {
  const auto [width, first, blank] = call.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Value indent = width.is(Value::Kind::kString) ? width : multiply(" ", width, call.budget);
  const Value ended = add(subject, "\n", call.budget);  // so that a last, empty line counts
  TextBuilder text(call.budget);
  for (const std::string_view line : split_lines(ended.view(), call.budget)) {
    const bool is_first = line.data() == ended.view().data();
    if (!is_first) text.append("\n");
    if (is_first ? first.is_true() : blank.is_true() || !line.empty()) text.append(indent.text());
    text.append(ended.text(), line);
  }
  return text.finish();
}

template <class Number>
std::optional<Number> read_number(const Value& subject) {
  if (!subject.is(Value::Kind::kString)) return std::nullopt;
  std::string_view text = strip_space(subject.view(), Ends::kBoth);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> to_float(const Value& subject) {
  if (subject.is(Value::Kind::kUndefined)) subject.reject("a value to convert");
  return subject.is_number() ? subject.number() : read_number<double>(subject);
}

Value float_filter(const Value& subject, const Invocation& call) {
  const auto [fallback] = call.bind({{"default", 0.0}});
  const std::optional<double> number = to_float(subject);
  return number ? *number : fallback;
}

Value int_filter(const Value& subject, const Invocation& call) {
  const auto [fallback] = call.bind({{"default", 0}});
  if (subject.is_integral()) return subject.integer();
  if (const auto integer = read_number<int64_t>(subject)) return *integer;
  const std::optional<double> number = to_float(subject);
  if (!number || !std::isfinite(*number)) return fallback;
  require(std::abs(*number) < 0x1p63, "int got a number that outgrows 64 bits");
  return static_cast<int64_t>(*number);
}

Value abs_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return multiply(subject, std::signbit(subject.number()) ? -1 : 1, call.budget);
}

constexpr Builtin kScalarFilters[] = {
    {"abs", abs_filter},
    {"capitalize", case_filter<Casing::kCapitalized>},
    {"count", length_filter},
    {"d", default_filter},
    {"default", default_filter},
    {"float", float_filter},
    {"indent", indent_filter},
    {"int", int_filter},
    {"length", length_filter},
    {"lower", case_filter<Casing::kLower>},
    {"replace", replace_filter},
    {"safe", safe_filter},
    {"string", string_filter},
    {"title", case_filter<Casing::kTitleFilter>},
    {"tojson", to_json},
    {"trim", trim_filter},
    {"upper", case_filter<Casing::kUpper>},
};

}  // namespace

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_builtin(kScalarFilters, name);
  if (filter == nullptr) filter = find_builtin(list_filters(), name);
  require(filter != nullptr, "the filter '", name, "' is not supported");
  return *filter;
}

}  // namespace outrider::jinja
