#pragma once

#include <exception>
#include <string>

namespace outrider {

// Overwrites comments and trailing commas with spaces, so that lines and columns keep their
// numbers.
std::string to_strict_json(std::string text);

// What a parser's exception says is wrong and where, without the text there, which may be a secret.
std::string syntax_problem(const std::exception& error);

}  // namespace outrider
