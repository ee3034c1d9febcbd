#pragma once

// What this folder's sources share of XGrammar. No header that is used elsewhere includes this.

#include <xgrammar/xgrammar.h>

#include <optional>
#include <variant>

#include "core/error.h"
#include "engine/grammar/grammar.h"

namespace outrider {

// XGrammar takes every token for text. So a special token is given to it as this byte and then its
// name, and ordinary tokens that hold the byte are barred. A marked literal then matches the
// special token alone, and a JSON string, which holds no control character, matches no special
// token.
inline constexpr char kSpecialMark = '\x01';

// A vocabulary, sorted for XGrammar. Copies share their data.
xgrammar::TokenizerInfo index_vocabulary(const Vocabulary& vocabulary);

// The first of XGrammar's warnings on this thread since the last call.
std::optional<std::string> take_xgrammar_warning();

template <class Value, class Errors>
Value value_or_fail(std::variant<Value, Errors> result) {
  if (const auto* errors = std::get_if<Errors>(&result)) {
    std::visit([](const auto& error) { fail(ErrorCode::kInvalidArgument, error.what()); }, *errors);
  }
  return std::get<Value>(std::move(result));
}

}  // namespace outrider
