#pragma once

// Compiling in the caller's process, where nothing can limit or stop it. A server uses
// GrammarCompiler.

#include "engine/grammar/grammar.h"

namespace outrider {

// Throws kInvalidArgument for a spec that is malformed, or has a part that XGrammar warns of.
GrammarImage compile_image(const GrammarSpec& spec, const Vocabulary& vocabulary);

// Gives an image its id.
std::shared_ptr<const Grammar> make_grammar(GrammarImage image,
                                            std::shared_ptr<const Vocabulary> vocabulary);

inline std::shared_ptr<const Grammar> compile_grammar(
    const GrammarSpec& spec, const std::shared_ptr<const Vocabulary>& vocabulary) {
  return make_grammar(compile_image(spec, *vocabulary), vocabulary);
}

}  // namespace outrider
