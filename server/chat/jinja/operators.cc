#include "server/chat/jinja/operators.h"

#include <cmath>

#include "server/chat/jinja/comparison.h"
#include "server/chat/jinja/markup.h"
#include "server/chat/jinja/printer.h"

namespace outrider::jinja {
namespace {

constexpr std::string_view kOverflow = "an integer outgrows 64 bits";

bool are_integral(const Value& left, const Value& right) {
  return left.is_integral() && right.is_integral();
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Value::Kind::kList) && value.list().is_list_or_tuple();
}

int64_t checked_product(int64_t left, int64_t right) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(left, right, &product), kOverflow);
  return product;
}

Value concatenate(const Value& left, const Value& right, Budget& budget) {
  TextBuilder text(budget);
  print(left, text, budget);
  print(right, text, budget);
  return text.finish();
}

void extend(List& list, const List& more, Budget& budget) {
  budget.spend_bytes(more.items.size(), sizeof(Value));
  list.items.insert(list.items.end(), more.items.begin(), more.items.end());
}

Value repeat_text(const MarkedText& text, int64_t count, Budget& budget) {
  TextBuilder result(budget);
  for (; count > 0; --count) {
    budget.spend_step();
    result.append(text);
  }
  return result.finish();
}

Value repeat_list(const List& list, int64_t count, Budget& budget) {
  List result{.flavor = list.flavor};
  for (; count > 0; --count) {
    budget.spend_step();
    extend(result, list, budget);
  }
  return result;
}

Value subtract(const Value& left, const Value& right) {
  if (!are_integral(left, right)) return left.number() - right.number();
  int64_t difference = 0;
  require(!__builtin_sub_overflow(left.integer(), right.integer(), &difference), kOverflow);
  return difference;
}

double divisor(const Value& value) {
  require(value.number() != 0, "division by zero");
  return value.number();
}

// The remainder takes the divisor's sign.
Value modulo(const Value& left, const Value& right) {
  const double by = divisor(right);
  if (are_integral(left, right)) {
    const int64_t rest = by == -1 ? 0 : left.integer() % right.integer();
    return rest != 0 && (rest < 0) != (by < 0) ? rest + right.integer() : rest;
  }
  const double rest = std::fmod(left.number(), by);
  if (rest == 0) return std::copysign(0.0, by);
  return (rest < 0) != (by < 0) ? rest + by : rest;
}

Value floor_divide(const Value& left, const Value& right) {
  const Value whole = subtract(left, modulo(left, right));
  if (are_integral(left, right)) {
    return right.integer() == -1 ? negate(whole) : Value(whole.integer() / right.integer());
  }
  return std::copysign(std::round(whole.number() / right.number()), left.number() / right.number());
}

Value power(const Value& base, const Value& exponent) {
  if (!are_integral(base, exponent) || exponent.integer() < 0) {
    const double result = std::pow(base.number(), exponent.number());
    require(std::isfinite(result), "a power has no finite real value");
    return result;
  }
  int64_t result = 1;
  int64_t square = base.integer();
  for (int64_t bits = exponent.integer(); bits > 0; bits /= 2) {
    if (bits % 2 == 1) result = checked_product(result, square);
    if (bits > 1) square = checked_product(square, square);
  }
  return result;
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right,
                     Budget& budget) {
  if (symbol == "+") return add(left, right, budget);
  if (symbol == "~") return concatenate(left, right, budget);
  if (symbol == "==") return equals(left, right, budget);
  if (symbol == "!=") return !equals(left, right, budget);
  if (symbol == "in") return contains(right, left, budget);
  if (symbol == "not in") return !contains(right, left, budget);
  if (symbol == "<") return std::is_lt(compare(left, right, budget));
  if (symbol == "<=") return std::is_lteq(compare(left, right, budget));
  if (symbol == ">") return std::is_gt(compare(left, right, budget));
  if (symbol == ">=") return std::is_gteq(compare(left, right, budget));
  if (symbol == "-") return subtract(left, right);
  if (symbol == "*") return multiply(left, right, budget);
  if (symbol == "/") return left.number() / divisor(right);
  if (symbol == "//") return floor_divide(left, right);
  if (symbol == "%") return modulo(left, right);
  ensure(symbol == "**", "unknown operator ", symbol);
  return power(left, right);
}

Value add(const Value& left, const Value& right, Budget& budget) {
  if (left.is(Value::Kind::kString) && right.is(Value::Kind::kString)) {
    const bool has_markup = left.text().is_markup() || right.text().is_markup();
    return has_markup ? add_markup(left, right, budget) : concatenate(left, right, budget);
  }
  if (are_integral(left, right)) {
    int64_t sum = 0;
    require(!__builtin_add_overflow(left.integer(), right.integer(), &sum), kOverflow);
    return sum;
  }
  if (left.is_number() && right.is_number()) return left.number() + right.number();
  if (!is_list_or_tuple(left) || !is_list_or_tuple(right) ||
      left.list().flavor != right.list().flavor) {
    fail(ErrorCode::kInvalidArgument, "cannot add ", left.describe(), " and ", right.describe());
  }
  List sum{.flavor = left.list().flavor};
  extend(sum, left.list(), budget);
  extend(sum, right.list(), budget);
  return sum;
}

Value multiply(const Value& left, const Value& right, Budget& budget) {
  if (left.is(Value::Kind::kString)) return repeat_text(left.text(), right.integer(), budget);
  if (is_list_or_tuple(left)) return repeat_list(left.list(), right.integer(), budget);
  if (left.is_integral() && !right.is_number()) return multiply(right, left, budget);
  if (are_integral(left, right)) return checked_product(left.integer(), right.integer());
  return left.number() * right.number();
}

Value negate(const Value& operand) {
  return operand.is_integral() ? subtract(0, operand) : Value(-operand.number());
}

}  // namespace outrider::jinja
