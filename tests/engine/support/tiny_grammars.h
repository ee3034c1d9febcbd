#pragma once

#include <span>

#include "engine/grammar/grammar.h"

namespace outrider {

// For the 301 ids of the tiny models: each byte, some words and pieces of JSON, and these three.
std::shared_ptr<const Vocabulary> tiny_vocabulary();
inline constexpr TokenId kTinyEndThink = 298;  // "</think>"
inline constexpr TokenId kTinyCall = 299;      // "<|call|>"
inline constexpr TokenId kTinyStop = 300;      // "<|end|>"

std::shared_ptr<const Grammar> tiny_grammar(const GrammarSpec& spec);

// Without the stop token.
std::string tiny_text(std::span<const TokenId> tokens);

// Objects with a name of up to 6 letters, an age below 120 and one of two colours.
GrammarSpec person_spec(bool any_whitespace = false);
bool is_person(const std::string& text);

// For EngineHooks and GrammarCompiler.
std::vector<std::string> test_rank_command();

}  // namespace outrider
