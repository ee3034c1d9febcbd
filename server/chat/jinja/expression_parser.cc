#include "server/chat/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "server/chat/jinja/support.h"

namespace outrider::jinja {
namespace {

using Form = Expression::Kind;

// Completes a node that has all its operands. A long chain such as a + b + c makes a tall tree
// without any recursion here, so the height needs a limit of its own.
Expression finished(Expression expression) {
  for (const Expression& operand : expression.operands) {
    expression.height = std::max(expression.height, operand.height + 1);
  }
  require(expression.height <= kMaxSyntaxDepth, "an expression is nested more than ",
          kMaxSyntaxDepth, " deep");
  require_supported(expression);
  return expression;
}

template <class... Operands>
Expression begun(Form kind, std::string name, Operands... operands) {
  Expression expression{.kind = kind, .name = std::move(name)};
  (expression.operands.push_back(std::move(operands)), ...);
  return expression;
}

template <class... Operands>
Expression node(Form kind, std::string name, Operands... operands) {
  return finished(begun(kind, std::move(name), std::move(operands)...));
}

void add_labelled(Expression& expression, std::string label, Expression operand) {
  expression.labels.push_back(std::move(label));
  expression.operands.push_back(std::move(operand));
}

Expression literal(Value value) { return {.literal = std::move(value)}; }

// From 0 for the loosest, or -1 if `in` is not at an arithmetic operator.
int level_of_operator(const LexemeStream& in) {
  if (in.at_any({"+", "-"})) return 0;
  if (in.at("~")) return 1;
  if (in.at_any({"*", "/", "//", "%"})) return 2;
  return in.at("**") ? 3 : -1;
}

template <class Number>
Value read_literal(const std::string& digits) {
  Number number = 0;
  const std::errc error = std::from_chars(digits.data(), digits.data() + digits.size(), number).ec;
  require(error == std::errc(), "a number does not fit in 64 bits");
  return number;
}

}  // namespace

Expression ExpressionParser::parse_tuple(bool with_conditional) {
  const auto parse_item = [&] { return with_conditional ? parse_conditional() : parse_or(); };
  Expression first = parse_item();
  if (!in_.at(",")) return first;
  Expression tuple = begun(Form::kTuple, "", std::move(first));
  while (in_.skip(",") && !in_.at_any({")", "}}", "%}"})) tuple.operands.push_back(parse_item());
  return finished(std::move(tuple));
}

Expression ExpressionParser::parse_conditional() {
  const Descent descent(depth_, kMaxSyntaxDepth);
  Expression value = parse_or();
  while (in_.skip("if")) {
    Expression condition = parse_or();
    Expression other = in_.skip("else") ? parse_conditional() : literal(Undefined{});
    value = node(Form::kConditional, "", std::move(condition), std::move(value), std::move(other));
  }
  return value;
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (in_.skip("or")) left = node(Form::kOr, "", std::move(left), parse_and());
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (in_.skip("and")) left = node(Form::kAnd, "", std::move(left), parse_not());
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!in_.skip("not")) return parse_comparison();
  const Descent descent(depth_, kMaxSyntaxDepth);
  return node(Form::kNot, "", parse_not());
}

Expression ExpressionParser::parse_comparison() {
  Expression chain = begun(Form::kComparison, "", parse_arithmetic());
  while (in_.at_any({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
    std::string symbol = in_.take();
    if (symbol == "not") {
      in_.expect("in");
      symbol += " in";
    }
    add_labelled(chain, std::move(symbol), parse_arithmetic());
  }
  return chain.labels.empty() ? std::move(chain.operands[0]) : finished(std::move(chain));
}

// Unlike Python's, every operator groups from the left, ** too.
Expression ExpressionParser::parse_arithmetic(int min_level) {
  Expression left = parse_filtered();
  for (int level = 0; (level = level_of_operator(in_)) >= min_level;) {
    std::string symbol = in_.take();
    left = node(Form::kOperator, std::move(symbol), std::move(left), parse_arithmetic(level + 1));
  }
  return left;
}

Expression ExpressionParser::parse_filtered() {
  Expression subject = parse_signed();
  while (in_.at_any({"|", "is"})) {
    const auto parse =
        in_.take() == "|" ? &ExpressionParser::parse_filter : &ExpressionParser::parse_test;
    subject = (this->*parse)(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = begun(Form::kFilter, in_.expect_name(), std::move(subject));
  if (in_.skip("(")) parse_arguments(filter);
  return finished(std::move(filter));
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool is_negated = in_.skip("not");
  Expression test = begun(Form::kTest, in_.expect_name(), std::move(subject));
  const bool at_bare_argument =
      in_.at(Lexeme::Kind::kSymbol) ? in_.at_any({"[", "{"}) : !in_.at_any({"and", "or", "else"});
  if (in_.skip("(")) {
    parse_arguments(test);
  } else if (at_bare_argument) {
    add_labelled(test, "", parse_postfix());
  }
  test = finished(std::move(test));
  return is_negated ? node(Form::kNot, "", std::move(test)) : std::move(test);
}

Expression ExpressionParser::parse_signed() {
  if (!in_.at_any({"-", "+"})) return parse_postfix();
  const Descent descent(depth_, kMaxSyntaxDepth);
  std::string sign = in_.take();
  return node(Form::kSign, std::move(sign), parse_signed());
}

Expression ExpressionParser::parse_postfix() {
  Expression subject = parse_primary();
  while (in_.at_any({".", "[", "("})) {
    const std::string opener = in_.take();
    if (opener == "[") {
      subject = parse_subscript(std::move(subject));
    } else if (opener == "(") {
      Expression call = begun(Form::kCall, "", std::move(subject));
      parse_arguments(call);
      subject = finished(std::move(call));
    } else if (in_.at(Lexeme::Kind::kInteger)) {
      subject = node(Form::kItem, "", std::move(subject), parse_primary());
    } else {
      subject = node(Form::kAttribute, in_.expect_name(), std::move(subject));
    }
  }
  return subject;
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  const auto parse_bound = [&] {
    return in_.at_any({":", "]"}) ? literal(nullptr) : parse_conditional();
  };
  Expression start = in_.at(":") ? literal(nullptr) : parse_conditional();
  if (in_.skip("]")) return node(Form::kItem, "", std::move(subject), std::move(start));
  if (!in_.skip(":")) in_.reject("']'");
  Expression stop = parse_bound();
  Expression step = in_.skip(":") ? parse_bound() : literal(nullptr);
  in_.expect("]");
  return node(Form::kSlice, "", std::move(subject), std::move(start), std::move(stop),
              std::move(step));
}

void ExpressionParser::parse_arguments(Expression& call) {
  while (!in_.skip(")")) {
    require(!in_.at_any({"*", "**"}), "unpacking arguments is not supported");
    Expression argument = parse_conditional();
    if (argument.kind == Form::kVariable && in_.skip("=")) {
      add_labelled(call, std::move(argument.name), parse_conditional());
    } else {
      require(call.labels.empty() || call.labels.back().empty(),
              "an argument without a name follows a named one");
      add_labelled(call, "", std::move(argument));
    }
    if (!in_.at(")") && !in_.skip(",")) in_.reject("',' or ')'");
  }
}

Expression ExpressionParser::parse_primary() {
  if (in_.at(Lexeme::Kind::kName)) return parse_name();
  if (in_.at(Lexeme::Kind::kInteger)) return literal(read_literal<int64_t>(in_.take()));
  if (in_.at(Lexeme::Kind::kFloat)) return literal(read_literal<double>(in_.take()));
  if (in_.at(Lexeme::Kind::kString)) {
    std::string text;
    while (in_.at(Lexeme::Kind::kString)) text += in_.take();
    return literal(MarkedText(std::move(text)));
  }
  if (in_.skip("[")) return parse_collection(Form::kList, "]");
  if (in_.skip("{")) return parse_collection(Form::kDict, "}");
  if (!in_.skip("(")) in_.reject("an expression");
  Expression inner = in_.at(")") ? node(Form::kTuple, "") : parse_tuple();
  in_.expect(")");
  return inner;
}

Expression ExpressionParser::parse_name() {
  std::string name = in_.take();
  if (name == "true" || name == "True") return literal(true);
  if (name == "false" || name == "False") return literal(false);
  if (name == "none" || name == "None") return literal(nullptr);
  require(!in_macro_ || (name != "varargs" && name != "kwargs"), "a macro's ", name,
          " is not supported");
  return node(Form::kVariable, std::move(name));
}

Expression ExpressionParser::parse_collection(Form kind, std::string_view closer) {
  Expression collection{.kind = kind};
  while (!in_.skip(closer)) {
    collection.operands.push_back(parse_conditional());
    if (kind == Form::kDict) {
      in_.expect(":");
      collection.operands.push_back(parse_conditional());
    }
    if (!in_.at(closer) && !in_.skip(",")) in_.reject(concat("',' or '", closer, "'"));
  }
  return finished(std::move(collection));
}

}  // namespace outrider::jinja
