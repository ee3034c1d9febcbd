#include "server/chat/jinja/evaluator.h"

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/filters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/predicates.h"

namespace outrider::jinja {

Value Evaluator::evaluate(const Expression& expression) {
  const Descent descent(depth_, kMaxRenderDepth);
  budget_.spend_step();
  switch (expression.kind) {
    using enum Expression::Kind;
    case kLiteral: return expression.literal;
    case kVariable: return scope_.get(expression.name, budget_);
    case kList: return List{all_operands(expression), List::Flavor::kList};
    case kTuple: return List{all_operands(expression), List::Flavor::kTuple};
    case kDict: return evaluate_dict(expression);
    default: return evaluate_from(expression, operand(expression, 0));
  }
}

// Goes on from the value of the first operand.
Value Evaluator::evaluate_from(const Expression& expression, const Value& first) {
  const std::string& name = expression.name;
  switch (expression.kind) {
    using enum Expression::Kind;
    case kAttribute: return attribute_of(first, name, budget_);
    case kItem: return item_of(first, operand(expression, 1), budget_);
    case kSlice:
      return slice_of(first, operand(expression, 1), operand(expression, 2), operand(expression, 3),
                      budget_);
    case kCall: {
      const Routine& routine = first.routine();
      return routine.body(routine.self,
                          evaluate_arguments(expression, expression.operands[0].name));
    }
    case kFilter: return filter_named(name)(first, evaluate_arguments(expression, name));
    // A test that reads its subject pays for that by itself.
    case kTest: return test_named(name).body(first, evaluate_arguments(expression, name));
    case kNot: return !first.is_true();
    case kSign: return name == "-" ? negate(first) : negate(negate(first));
    case kOperator: return apply_operator(name, first, operand(expression, 1), budget_);
    case kComparison: return evaluate_comparison(expression, first);
    case kAnd: return first.is_true() ? operand(expression, 1) : first;
    case kOr: return first.is_true() ? first : operand(expression, 1);
    case kConditional: return operand(expression, first.is_true() ? 1 : 2);
    default: fail(ErrorCode::kInternal, "an expression of this kind has no first operand");
  }
}

std::vector<Value> Evaluator::all_operands(const Expression& expression) {
  budget_.spend_bytes(expression.operands.size() + 1, kObjectBytes);
  std::vector<Value> values;
  values.reserve(expression.operands.size());
  for (const Expression& part : expression.operands) values.push_back(evaluate(part));
  return values;
}

Value Evaluator::evaluate_dict(const Expression& expression) {
  const std::vector<Value> parts = all_operands(expression);
  Dict dict;
  for (size_t i = 0; i < parts.size(); i += 2) {
    spend_on_text(parts[i], budget_);
    dict.set(parts[i], parts[i + 1]);
  }
  return dict;
}

Value Evaluator::evaluate_comparison(const Expression& expression, Value left) {
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    Value right = operand(expression, i + 1);
    if (!apply_operator(expression.labels[i], left, right, budget_).is_true()) return false;
    left = std::move(right);
  }
  return true;
}

Invocation Evaluator::evaluate_arguments(const Expression& expression, std::string_view callee) {
  Invocation call{callee, budget_};
  for (size_t i = 0; i < expression.labels.size(); ++i) {
    if (expression.labels[i].empty()) {
      call.positional.push_back(operand(expression, i + 1));
    } else {
      call.named.emplace_back(expression.labels[i], operand(expression, i + 1));
    }
  }
  return call;
}

}  // namespace outrider::jinja
