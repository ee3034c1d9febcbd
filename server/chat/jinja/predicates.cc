#include "server/chat/jinja/predicates.h"

#include "server/chat/jinja/comparison.h"
#include "server/chat/jinja/operators.h"

namespace outrider::jinja {
namespace {

template <Value::Kind... kKinds>
Value kind_test(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return (subject.is(kKinds) || ...);
}

Value defined_test(const Value& subject, const Invocation& call) {
  return !kind_test<Value::Kind::kUndefined>(subject, call).is_true();
}

template <bool kFlag>
Value flag_test(const Value& subject, const Invocation& call) {
  return kind_test<Value::Kind::kBoolean>(subject, call).is_true() && subject.is_true() == kFlag;
}

// Whatever has a length and subscripts.
Value sequence_test(const Value& subject, const Invocation& call) {
  using enum Value::Kind;
  return kind_test<kUndefined, kString, kDict>(subject, call).is_true() ||
         (subject.is(kList) && subject.list().has_subscripts());
}

template <int kRemainder>
Value parity_test(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return apply_operator("%", subject, 2, call.budget).number() == kRemainder;
}

Value divisible_test(const Value& subject, const Invocation& call) {
  const auto [by] = call.bind({{"num"}});
  return apply_operator("%", subject, by, call.budget).number() == 0;
}

template <char... kSymbol>
Value operator_test(const Value& subject, const Invocation& call) {
  const auto [other] = call.bind({{"other"}});
  return apply_operator(std::string{kSymbol...}, subject, other, call.budget);
}

// Python's `is`, for the values whose identity it defines.
Value same_test(const Value& subject, const Invocation& call) {
  const auto [other] = call.bind({{"other"}});
  if (!other.is(Value::Kind::kBoolean) && !other.is(Value::Kind::kNone)) {
    other.reject("true, false or none after sameas");
  }
  return subject.kind() == other.kind() && equals(subject, other, call.budget);
}

using Kind = Value::Kind;

constexpr Builtin kTests[] = {
    {"defined", defined_test},
    {"undefined", kind_test<Kind::kUndefined>},
    {"none", kind_test<Kind::kNone>},
    {"string", kind_test<Kind::kString>},
    {"mapping", kind_test<Kind::kDict>},
    {"boolean", kind_test<Kind::kBoolean>},
    {"integer", kind_test<Kind::kInteger>},
    {"float", kind_test<Kind::kFloat>},
    {"number", kind_test<Kind::kBoolean, Kind::kInteger, Kind::kFloat>},
    {"iterable", kind_test<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kDict, Kind::kLoop>},
    {"callable", kind_test<Kind::kUndefined, Kind::kRoutine, Kind::kLoop>},
    {"sequence", sequence_test},
    {"true", flag_test<true>},
    {"false", flag_test<false>},
    {"sameas", same_test},
    {"even", parity_test<0>},
    {"odd", parity_test<1>},
    {"divisibleby", divisible_test},
    {"in", operator_test<'i', 'n'>},
    {"==", operator_test<'=', '='>},
    {"eq", operator_test<'=', '='>},
    {"equalto", operator_test<'=', '='>},
    {"!=", operator_test<'!', '='>},
    {"ne", operator_test<'!', '='>},
    {"<", operator_test<'<'>},
    {"lt", operator_test<'<'>},
    {"lessthan", operator_test<'<'>},
    {"<=", operator_test<'<', '='>},
    {"le", operator_test<'<', '='>},
    {">", operator_test<'>'>},
    {"gt", operator_test<'>'>},
    {"greaterthan", operator_test<'>'>},
    {">=", operator_test<'>', '='>},
    {"ge", operator_test<'>', '='>},
};

}  // namespace

const Builtin& test_named(std::string_view name) {
  const Builtin* test = find_builtin(kTests, name);
  require(test != nullptr, "the test '", name, "' is not supported");
  return *test;
}

}  // namespace outrider::jinja
