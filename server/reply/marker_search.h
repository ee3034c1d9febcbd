#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/tokenizer.h"

namespace outrider {

inline constexpr std::string_view kBlanks = " \t\r\n";

inline bool is_blank(char c) { return kBlanks.find(c) != kBlanks.npos; }
std::string_view trim_blanks(std::string_view text);

// The id of a marker that is a special token. `tokenizer` may be null.
std::optional<TokenId> special_token(std::string_view marker, const Tokenizer* tokenizer);

// A marker that is a special token counts only as that token, and not when it is spelled out. The
// parsers read it as one byte that UTF-8 never has, so that no text can forge it.
class MarkerCodes {
 public:
  explicit MarkerCodes(const Tokenizer* tokenizer) : tokenizer_(tokenizer) {}

  // What the parsers are to look for.
  std::string add(std::string_view marker);

  // Empty unless the token is a marker that was added.
  std::string code_of(TokenId token) const;

  static bool is_code(char byte) { return static_cast<unsigned char>(byte) >= kFirstCode; }
  static std::string without_codes(std::string text);

 private:
  static constexpr unsigned char kFirstCode = 0xF8;

  const Tokenizer* tokenizer_;
  std::vector<TokenId> tokens_;  // by code
};

// Passes text on until a marker. It holds back what may begin one, and the padding before that.
class MarkerSearch {
 public:
  MarkerSearch() = default;
  // An empty marker is never found.
  MarkerSearch(std::vector<std::string> markers, std::string_view padding_characters)
      : markers_(std::move(markers)), padding_characters_(padding_characters) {}

  // Whether this byte completes a marker, which take() then returns with its padding.
  bool push(char byte, std::string& passed);
  std::string take();

  bool holds_only_padding() const { return partial_.empty(); }

 private:
  std::vector<std::string> markers_;
  std::string_view padding_characters_;
  std::string padding_;
  std::string partial_;
};

}  // namespace outrider
