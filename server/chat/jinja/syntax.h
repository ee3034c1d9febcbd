#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "server/chat/jinja/value.h"

// A parsed template.

namespace outrider::jinja {

struct Expression {
  // With the meaning of the operands.
  enum class Kind : uint8_t {
    kLiteral,
    kVariable,
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value...
    kAttribute,    // subject
    kItem,         // subject, key
    kSlice,        // subject, start, stop, step
    kCall,         // callee, arguments
    kFilter,       // subject, arguments
    kTest,         // subject, arguments
    kNot,          // operand
    kSign,         // operand
    kOperator,     // left, right
    kComparison,   // two or more, as in a < b <= c
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, value if true, value if false
  };

  Kind kind = Kind::kLiteral;
  std::string name;  // of the variable, attribute, filter, test, sign or operator
  std::vector<Expression> operands;
  // For each operand after the first: the name of an argument, or the symbol of a comparison.
  std::vector<std::string> labels;
  Value literal;
  int height = 1;
};

struct Statement;
using Statements = std::vector<Statement>;

// Where `set` or `for` puts a value: x, or ns.x, or x, y.
struct Destination {
  std::vector<std::string> names;
  bool unpacks = false;
  std::string attribute;  // of the namespace names[0], if not empty
};

struct PrintStatement {
  Expression value;
};

struct IfStatement {
  struct Branch {
    Expression condition;
    Statements body;
  };

  std::vector<Branch> branches;
  Statements otherwise;
};

struct ForStatement {
  Destination destination;
  Expression items;
  std::optional<Expression> filter;
  Statements body;
  Statements otherwise;
};

struct SetStatement {
  Destination destination;
  Expression value;
};

// The blocks set, filter and generation. Each renders its body aside, in a scope of its own.
struct CaptureStatement {
  static constexpr std::string_view kVariable = "the block";  // no template can spell it

  std::optional<Destination> destination;  // without one, the result is printed
  Expression result;                       // finds the body's text in kVariable
  Statements body;
};

struct MacroStatement {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Expression> fallbacks;  // one for each parameter
  Statements body;
};

enum class Jump : uint8_t { kNone, kBreak, kContinue };

struct Statement {
  template <class Action>
  Statement(int first_line, Action&& what) : line(first_line), action(std::forward<Action>(what)) {}

  int line;
  std::variant<PrintStatement, IfStatement, ForStatement, SetStatement, CaptureStatement,
               MacroStatement, Jump>
      action;
};

}  // namespace outrider::jinja
