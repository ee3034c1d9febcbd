#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace outrider::jinja {

struct Lexeme {
  enum class Kind : uint8_t {
    kText,    // between tags, less the white space that they trim
    kSymbol,  // an operator, a bracket, or one of {{ }} {% %}
    kName,
    kString,  // with its escapes resolved
    kInteger,
    kFloat,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
};

// Cuts a template into lexemes, with Jinja's trim_blocks and lstrip_blocks on. Drops comments.
class Lexer {
 public:
  // `source` must be UTF-8.
  explicit Lexer(std::string_view source);
  Lexer(const Lexer&) = delete;
  Lexer& operator=(const Lexer&) = delete;

  Lexeme next();
  // Where the last lexeme starts, or the one that could not be read.
  int line() const { return line_; }

 private:
  Lexeme next_outside_tag();
  Lexeme next_inside_tag();
  std::string_view take_text();
  void skip_comment();
  void trim_after_tag(char modifier, bool is_statement);
  Lexeme take_symbol();
  void start_lexeme();

  std::string source_;  // with "\n" for every line ending
  std::string_view rest_;
  std::string_view closer_;  // of the open tag, if there is one
  int open_brackets_ = 0;
  const char* counted_;  // line_ is that of this byte
  int line_ = 1;
};

}  // namespace outrider::jinja
