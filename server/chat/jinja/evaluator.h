#pragma once

#include "server/chat/jinja/invocation.h"
#include "server/chat/jinja/scope.h"
#include "server/chat/jinja/syntax.h"

namespace outrider::jinja {

// Gives expressions their values in one scope.
class Evaluator {
 public:
  // `depth` counts the recursion of the whole rendering, which passes through macros.
  Evaluator(const Scope& scope, Budget& budget, int& depth)
      : scope_(scope), budget_(budget), depth_(depth) {}

  Value evaluate(const Expression& expression);

 private:
  Value operand(const Expression& expression, size_t index) {
    return evaluate(expression.operands[index]);
  }
  std::vector<Value> all_operands(const Expression& expression);
  Value evaluate_dict(const Expression& expression);
  Value evaluate_from(const Expression& expression, const Value& first);
  Value evaluate_comparison(const Expression& expression, Value left);
  Invocation evaluate_arguments(const Expression& expression, std::string_view callee);

  const Scope& scope_;
  Budget& budget_;
  int& depth_;
};

}  // namespace outrider::jinja
