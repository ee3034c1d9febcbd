#pragma once

#include <optional>
#include <string>

#include "engine/grammar/grammar.h"
#include "server/reply/syntax.h"
#include "server/request/generation.h"

namespace outrider {

// The grammar that a request's replies must follow.
struct RequestGrammar {
  GrammarSpec spec;
  std::string field;  // that asked for it, for errors
};

// Joins the request's structured output, its tool_choice and strict tools, and the reasoning that
// comes before them. Nothing, if none of them constrains the reply. Throws kInvalidArgument.
std::optional<RequestGrammar> constraint_of(const GenerationRequest& request,
                                            const ReplySyntax& syntax);

}  // namespace outrider
