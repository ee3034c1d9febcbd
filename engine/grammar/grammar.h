#pragma once

// Structured output, as the rest of the server sees it. docs/grammars.md tells how it works.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/portable.h"

namespace outrider {

// The special token round each string in Gemma 4's tool calls, and so in a structural tag's style
// "gemma". cmake/xgrammar_fixes.cmake marks it there.
inline constexpr std::string_view kGemmaQuote = R"(<|"|>)";

struct Vocabulary {
  std::vector<std::string> bytes;  // what each id decodes to; a special token's is its name
  std::vector<TokenId> special;
};

enum class GrammarKind : uint8_t {
  kJsonSchema,
  kJsonObject,
  kRegex,
  kChoice,
  kEbnf,  // or Lark, if the text has no "::="
  kStructuralTag,
};

// What a reply must look like. In a structural tag's literals and in the reasoning markers, the
// name of a special token stands for that token. All other special tokens are barred.
struct GrammarSpec {
  GrammarKind kind = GrammarKind::kJsonObject;
  std::string text;
  std::vector<std::string> choices;
  // Whether JSON may have any white space between its tokens. If not, it is one line with ", " and
  // ": ". A structural tag's JSON always may.
  bool any_whitespace = true;
  // With `reasoning_end`, free text up to that marker comes first. With `reasoning_begin` too, the
  // reply either opens its reasoning with that marker or has none.
  std::string reasoning_begin;
  std::string reasoning_end;
};

// Between two JSON tokens, no token of white space alone may follow so many such characters.
inline constexpr int kMaxJsonWhitespace = 20;

// A compiled grammar as it travels between processes.
struct GrammarImage {
  std::string serialized;
  std::vector<TokenId> special_tokens;  // those that it names
  bool has_json = false;
};

using GrammarId = uint64_t;
inline constexpr GrammarId kNoGrammar = 0;

struct Grammar {
  GrammarId id = kNoGrammar;  // never used for another in this process
  std::shared_ptr<const Vocabulary> vocabulary;
  GrammarImage image;
};

template <class Wire>
void transfer(Wire& wire, Vocabulary& value) {
  auto& [bytes, special] = value;
  wire(bytes, special);
}

template <class Wire>
void transfer(Wire& wire, GrammarSpec& value) {
  auto& [kind, text, choices, any_whitespace, reasoning_begin, reasoning_end] = value;
  wire(kind, text, choices, any_whitespace, reasoning_begin, reasoning_end);
}

template <class Wire>
void transfer(Wire& wire, GrammarImage& value) {
  auto& [serialized, special_tokens, has_json] = value;
  wire(serialized, special_tokens, has_json);
}

}  // namespace outrider
