#include "server/chat/jinja/renderer.h"

#include <deque>

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/evaluator.h"
#include "server/chat/jinja/globals.h"
#include "server/chat/jinja/printer.h"

namespace outrider::jinja {
namespace {

class Renderer {
 public:
  int line() const { return line_; }

  MarkedText render(const Statements& statements, const Dict& variables) {
    const Dict globals = make_globals(namespaces_);
    Scope scope;
    for (const Dict* given : {&globals, &variables}) {
      for (const auto& [name, value] : given->entries()) scope.set(name.view(), value);
    }
    return capture(statements, scope);
  }

 private:
  Value evaluate(const Expression& expression, const Scope& scope) {
    return Evaluator(scope, budget_, depth_).evaluate(expression);
  }

  MarkedText capture(const Statements& body, Scope& scope) {
    TextBuilder out(budget_);
    run(body, scope, out);
    return out.finish();
  }

  Jump run(const Statements& body, Scope& scope, TextBuilder& out) {
    const Descent descent(depth_, kMaxRenderDepth);
    const int outer_line = line_;
    Jump jump = Jump::kNone;
    for (const Statement& statement : body) {
      budget_.spend_step();
      line_ = statement.line;
      jump =
          std::visit([&](const auto& action) { return run(action, scope, out); }, statement.action);
      if (jump != Jump::kNone) break;
    }
    line_ = outer_line;
    return jump;
  }

  static Jump run(Jump jump, Scope&, TextBuilder&) { return jump; }

  Jump run(const PrintStatement& statement, Scope& scope, TextBuilder& out) {
    write(evaluate(statement.value, scope), out);
    return Jump::kNone;
  }

  Jump run(const IfStatement& statement, Scope& scope, TextBuilder& out) {
    for (const auto& [condition, body] : statement.branches) {
      if (evaluate(condition, scope).is_true()) return run(body, scope, out);
    }
    return run(statement.otherwise, scope, out);
  }

  Jump run(const ForStatement& statement, Scope& scope, TextBuilder& out) {
    const Value items = select_items(statement, scope);
    bool has_completed = false;  // in Jinja, an iteration that jumps does not rule out `else`
    for (int64_t index = 0; index < length_of(items); ++index) {
      budget_.spend_step();
      Scope iteration(&scope);
      iteration.set("loop", Loop{items, index});
      assign(statement.destination, items.list().items[index], iteration);
      const Jump jump = run(statement.body, iteration, out);
      if (jump == Jump::kBreak) break;
      has_completed |= jump == Jump::kNone;
    }
    Scope otherwise(&scope);
    return has_completed ? Jump::kNone : run(statement.otherwise, otherwise, out);
  }

  Jump run(const SetStatement& statement, Scope& scope, TextBuilder&) {
    assign(statement.destination, evaluate(statement.value, scope), scope);
    return Jump::kNone;
  }

  Jump run(const CaptureStatement& statement, Scope& scope, TextBuilder& out) {
    Scope block(&scope);
    block.set(CaptureStatement::kVariable, capture(statement.body, block));
    const Value result = evaluate(statement.result, block);
    if (statement.destination) {
      assign(*statement.destination, result, scope);
    } else {
      write(result, out);
    }
    return Jump::kNone;
  }

  Jump run(const MacroStatement& macro, Scope& scope, TextBuilder&) {
    const auto body = [this, &macro, &scope](const Value&, const Invocation& call) {
      return call_macro(macro, scope, call);
    };
    scope.set(macro.name, Routine{body});
    return Jump::kNone;
  }

  Value call_macro(const MacroStatement& macro, const Scope& outer, const Invocation& call) {
    const std::vector<std::string_view> names(macro.parameters.begin(), macro.parameters.end());
    const std::vector<const Value*> arguments = call.match(names);
    Scope scope(&outer);
    for (size_t i = 0; i < names.size(); ++i) {
      scope.set(names[i], arguments[i] ? *arguments[i] : evaluate(macro.fallbacks[i], scope));
    }
    return capture(macro.body, scope);
  }

  Value select_items(const ForStatement& statement, const Scope& scope) {
    std::vector<Value> items = items_of(evaluate(statement.items, scope), budget_);
    if (statement.filter) {
      std::erase_if(items, [&](const Value& item) {
        Scope trial(&scope);
        assign(statement.destination, item, trial);
        return !evaluate(*statement.filter, trial).is_true();
      });
    }
    return List{std::move(items)};
  }

  void assign(const Destination& destination, const Value& value, Scope& scope) {
    const std::vector<std::string>& names = destination.names;
    if (destination.unpacks) {
      const std::vector<Value> parts = unpack(value, names.size(), budget_);
      for (size_t i = 0; i < names.size(); ++i) {
        budget_.spend_step();
        scope.set(names[i], parts[i]);
      }
    } else if (destination.attribute.empty()) {
      scope.set(names[0], value);
    } else {
      scope.get(names[0], budget_).space().attributes[destination.attribute] = value;
    }
  }

  void write(const Value& value, TextBuilder& out) {
    print(value, out, budget_);
    require(out.size() <= kMaxOutputBytes, "the output is longer than ", kMaxOutputBytes, " bytes");
  }

  Budget budget_;
  std::deque<Namespace> namespaces_;
  int depth_ = 0;
  int line_ = 1;  // of the statement in progress, where an error leaves it
};

}  // namespace

MarkedText render_template(const Statements& statements, const Dict& variables) {
  Renderer renderer;
  try {
    return renderer.render(statements, variables);
  } catch (const Error& error) {
    fail(error.code(), "line ", renderer.line(), ": ", error.what());
  }
}

}  // namespace outrider::jinja
