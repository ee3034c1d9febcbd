#pragma once

#include <string_view>

#include "server/chat/jinja/lexeme_stream.h"
#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Recursive descent. Its functions follow each other from the loosest binding to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(LexemeStream& in) : in_(in) {}

  // An expression, or a tuple without brackets. In the head of `if` and `for`, an `if` of its own
  // would be ambiguous.
  Expression parse_tuple(bool with_conditional = true);
  Expression parse_conditional();
  // Reads `name` or `name(arguments)`.
  Expression parse_filter(Expression subject);

  // A macro's body gives some names a meaning that we lack.
  void set_in_macro(bool in_macro) { in_macro_ = in_macro; }

 private:
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(int min_level = 0);
  Expression parse_filtered();
  Expression parse_test(Expression subject);
  Expression parse_signed();
  Expression parse_postfix();
  Expression parse_subscript(Expression subject);
  void parse_arguments(Expression& call);
  Expression parse_primary();
  Expression parse_name();
  Expression parse_collection(Expression::Kind kind, std::string_view closer);

  LexemeStream& in_;
  int depth_ = 0;
  bool in_macro_ = false;
};

}  // namespace outrider::jinja
