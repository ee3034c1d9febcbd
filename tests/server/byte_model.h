#pragma once

#include <string_view>
#include <vector>

#include "server/request/served_model.h"

namespace outrider {

// Ids 0 to 255 are bytes. These follow them.
inline constexpr TokenId kEndToken = 256;    // "<end>", special
inline constexpr TokenId kTurnToken = 257;   // "<turn>", special
inline constexpr TokenId kWordsToken = 258;  // "one two"
inline constexpr int kByteModelVocabSize = 259;

// A model with that vocabulary, neutral defaults, and kEndToken as its end of sequence.
ServedModel byte_model();

std::vector<TokenId> byte_tokens(std::string_view text);

}  // namespace outrider
