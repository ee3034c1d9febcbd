#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/text/json_node.h"

namespace outrider {

// A SentencePiece-style vocabulary spells a space as another character, usually "▁", and puts one
// in front of the text so that the first word looks like any other.
struct Metaspace {
  enum class Prepend : uint8_t {
    kAlways,  // also after each added token
    kFirst,
    kNever
  };

  std::string replacement;
  Prepend prepend = Prepend::kAlways;
  bool split = true;  // each space begins a word
};

// Reads a "Metaspace" step of the pre-tokenizer or the decoder.
Metaspace read_metaspace(const JsonNode& node);

// It spells a character that it lacks byte by byte: "<0x0A>".
std::string fallback_of_byte(char byte);
std::optional<char> byte_of_fallback(std::string_view spelling);

// `wanted` must not be empty.
std::string replace_all(std::string_view text, std::string_view wanted,
                        std::string_view replacement);

}  // namespace outrider
