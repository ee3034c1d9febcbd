#include "server/chat/jinja/support.h"

#include <algorithm>
#include <array>

#include "server/chat/jinja/filters.h"
#include "server/chat/jinja/methods.h"
#include "server/chat/jinja/predicates.h"

namespace outrider::jinja {
namespace {

// Null unless that operand is a literal string without a label.
const MarkedText* literal_operand(const Expression& expression, size_t index) {
  if (index >= expression.operands.size()) return nullptr;
  if (index > 0 && !expression.labels[index - 1].empty()) return nullptr;
  const Value& literal = expression.operands[index].literal;
  return literal.is(Value::Kind::kString) ? &literal.text() : nullptr;
}

// Some filters take the name of another filter, or of a test.
void require_supported_filter(const Expression& filter) {
  const std::string_view name = filter_named(filter.name).name;
  const bool by_attribute = name == "selectattr" || name == "rejectattr";
  const MarkedText* inner = literal_operand(filter, by_attribute ? 2 : 1);
  if (inner == nullptr) return;
  if (name == "map") filter_named(inner->view());
  if (by_attribute || name == "select" || name == "reject") test_named(inner->view());
}

// Transformers' sandbox refuses these, but only in a rendering that reaches them. So do we.
bool changes_its_subject(std::string_view method) {
  constexpr std::array kNames = {"append", "clear",   "extend",     "insert", "pop",   "popitem",
                                 "remove", "reverse", "setdefault", "sort",   "update"};
  return std::ranges::find(kNames, method) != kNames.end();
}

void require_supported_callee(const Expression& callee) {
  const std::string& name = callee.name;
  if (callee.kind == Expression::Kind::kAttribute) {
    require(is_method_name(name) || changes_its_subject(name), "the method '", name,
            "' is not supported");
  } else if (callee.kind == Expression::Kind::kVariable) {
    for (const char* lacking : {"caller", "cycler", "joiner", "lipsum", "loop", "super"}) {
      require(name != lacking, "the function '", name, "' is not supported");
    }
  }
}

}  // namespace

void require_supported(const Expression& expression) {
  using enum Expression::Kind;
  if (expression.kind == kFilter) require_supported_filter(expression);
  if (expression.kind == kTest) test_named(expression.name);
  if (expression.kind == kCall) require_supported_callee(expression.operands[0]);
  if (expression.kind == kOperator && expression.name == "%") {
    require(!literal_operand(expression, 0), "formatting a string with % is not supported");
  }
}

}  // namespace outrider::jinja
