#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "server/chat/jinja/lexer.h"

namespace outrider::jinja {

// A parser's view of the lexer. A `word` is a name or a symbol.
class LexemeStream {
 public:
  explicit LexemeStream(Lexer& lexer) : lexer_(lexer), current_(lexer.next()) {}

  const Lexeme& current() const { return current_; }
  int line() const { return lexer_.line(); }

  bool at(Lexeme::Kind kind) const { return current_.kind == kind; }
  bool at(std::string_view word) const {
    return (at(Lexeme::Kind::kName) || at(Lexeme::Kind::kSymbol)) && current_.text == word;
  }
  bool at_any(std::initializer_list<std::string_view> words) const {
    for (const std::string_view word : words) {
      if (at(word)) return true;
    }
    return false;
  }

  std::string take() { return std::exchange(current_, lexer_.next()).text; }

  bool skip(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!skip(word)) reject(concat("'", word, "'"));
  }

  std::string expect_name() {
    if (!at(Lexeme::Kind::kName)) reject("a name");
    return take();
  }

  [[noreturn]] void reject(std::string_view expected) const {
    require(!at(Lexeme::Kind::kEnd), "expected ", expected, ", but the template ends");
    require(!at(Lexeme::Kind::kString), "expected ", expected, ", not a string");
    fail(ErrorCode::kInvalidArgument, "expected ", expected, ", not '", current_.text, "'");
  }

 private:
  Lexer& lexer_;
  Lexeme current_;
};

}  // namespace outrider::jinja
