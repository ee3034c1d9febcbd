#include "server/chat/jinja/parser.h"

#include "server/chat/jinja/expression_parser.h"
#include "server/text/utf8.h"

namespace outrider::jinja {
namespace {

using Action = decltype(Statement::action);
using TagNames = std::initializer_list<std::string_view>;

// What encloses a statement. An `if` does not count, since it has no scope of its own.
enum class Enclosure : uint8_t { kTemplate, kLoop, kOther };

class StatementParser {
 public:
  explicit StatementParser(Lexer& lexer) : in_(lexer), expressions_(in_) {}

  // Stops at the name of a tag among `closers`, or without any at the end of the template.
  Statements parse_body(Enclosure enclosure, TagNames closers) {
    const Descent descent(depth_, kMaxSyntaxDepth);
    Statements body;
    while (!in_.at(Lexeme::Kind::kEnd)) {
      const int line = in_.line();
      if (!in_.skip("{%")) {
        body.emplace_back(line, parse_print());
      } else if (in_.at_any(closers)) {
        return body;
      } else {
        body.emplace_back(line, parse_tag(enclosure, closers));
        in_.expect("%}");
      }
    }
    if (!std::empty(closers)) in_.reject(concat("'", *std::rbegin(closers), "'"));
    return body;
  }

 private:
  // Reads the end of an opening tag, and the body that follows.
  Statements parse_block(Enclosure enclosure, TagNames closers) {
    in_.skip(":");
    in_.expect("%}");
    return parse_body(enclosure, closers);
  }

  Statements parse_last_block(Enclosure enclosure, std::string_view closer) {
    Statements body = parse_block(enclosure, {closer});
    in_.take();
    return body;
  }

  Statements parse_else(Enclosure enclosure, std::string_view closer) {
    return in_.take() == "else" ? parse_last_block(enclosure, closer) : Statements();
  }

  PrintStatement parse_print() {
    if (!in_.skip("{{")) return {{.literal = MarkedText(in_.take())}};
    PrintStatement print{expressions_.parse_tuple()};
    in_.expect("}}");
    return print;
  }

  Action parse_tag(Enclosure enclosure, TagNames closers) {
    if (in_.skip("if")) return parse_if(enclosure);
    if (in_.skip("for")) return parse_for();
    if (in_.skip("set")) return parse_set();
    if (in_.skip("filter"))
      return parse_capture(expressions_.parse_filter(captured()), "endfilter");
    if (in_.skip("generation")) return parse_capture(captured(), "endgeneration");
    if (in_.skip("macro")) {
      // There, the scope that a macro sees outlives every call.
      require(enclosure == Enclosure::kTemplate, "a macro inside a loop or block is not supported");
      return parse_macro();
    }
    if (in_.at_any({"break", "continue"})) {
      require(enclosure == Enclosure::kLoop, "'", in_.current().text,
              "' is not directly in a loop");
      return in_.take() == "break" ? Jump::kBreak : Jump::kContinue;
    }
    if (!in_.at(Lexeme::Kind::kName)) in_.reject("the name of a tag");
    const std::string& name = in_.current().text;
    require(name.starts_with("end") || name == "else" || name == "elif", "the tag '", name,
            "' is not supported");
    require(!std::empty(closers), "'", name, "' closes nothing");
    in_.reject(concat("'", *std::rbegin(closers), "'"));
  }

  IfStatement parse_if(Enclosure enclosure) {
    IfStatement statement;
    do {
      statement.branches.push_back({expressions_.parse_tuple(/*with_conditional=*/false),
                                    parse_block(enclosure, {"elif", "else", "endif"})});
    } while (in_.skip("elif"));
    statement.otherwise = parse_else(enclosure, "endif");
    return statement;
  }

  ForStatement parse_for() {
    ForStatement statement{.destination = parse_destination()};
    in_.expect("in");
    statement.items = expressions_.parse_tuple(/*with_conditional=*/false);
    if (in_.skip("if")) statement.filter = expressions_.parse_conditional();
    require(!in_.at("recursive"), "a recursive loop is not supported");
    statement.body = parse_block(Enclosure::kLoop, {"else", "endfor"});
    statement.otherwise = parse_else(Enclosure::kOther, "endfor");
    return statement;
  }

  Action parse_set() {
    Destination destination = parse_destination();
    if (!destination.unpacks && in_.skip(".")) destination.attribute = in_.expect_name();
    if (in_.skip("=")) return SetStatement{std::move(destination), expressions_.parse_tuple()};
    CaptureStatement statement = parse_capture(captured(), "endset");
    statement.destination = std::move(destination);
    return statement;
  }

  Destination parse_destination() {
    const bool is_bracketed = in_.skip("(");
    Destination destination{.names = {in_.expect_name()}};
    while (in_.skip(",")) {
      destination.unpacks = true;
      if (!in_.at_any({")", "=", "in"})) destination.names.push_back(in_.expect_name());
    }
    if (is_bracketed) in_.expect(")");
    return destination;
  }

  static Expression captured() {
    return {.kind = Expression::Kind::kVariable, .name = std::string(CaptureStatement::kVariable)};
  }

  CaptureStatement parse_capture(Expression result, std::string_view closer) {
    while (in_.skip("|")) result = expressions_.parse_filter(std::move(result));
    return {.result = std::move(result), .body = parse_last_block(Enclosure::kOther, closer)};
  }

  MacroStatement parse_macro() {
    MacroStatement macro{.name = in_.expect_name()};
    in_.expect("(");
    while (!in_.skip(")")) {
      if (!macro.parameters.empty()) in_.expect(",");
      macro.parameters.push_back(in_.expect_name());
      macro.fallbacks.push_back(in_.skip("=") ? expressions_.parse_conditional() : Expression());
    }
    expressions_.set_in_macro(true);
    macro.body = parse_last_block(Enclosure::kOther, "endmacro");
    expressions_.set_in_macro(false);
    return macro;
  }

  LexemeStream in_;
  ExpressionParser expressions_;
  int depth_ = 0;
};

}  // namespace

Statements parse_template(std::string_view source) {
  require(source.size() <= kMaxSourceBytes, "the template has ", source.size(),
          " bytes, and the limit is ", kMaxSourceBytes);
  require_utf8(source, "the template");
  Lexer lexer(source);
  try {
    return StatementParser(lexer).parse_body(Enclosure::kTemplate, {});
  } catch (const Error& error) {
    fail(error.code(), "line ", lexer.line(), ": ", error.what());
  }
}

}  // namespace outrider::jinja
