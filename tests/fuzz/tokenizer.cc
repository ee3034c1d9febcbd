// The input is a tokenizer.json, a zero byte, and then bytes that serve as text and as token ids.

#include "server/text/tokenizer.h"

#include <algorithm>
#include <iomanip>

#include "server/text/byte_level.h"
#include "server/text/detokenizer.h"
#include "server/text/utf8.h"
#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/text.h"

namespace outrider {
namespace {

void check_decoding(const Tokenizer& tokenizer, std::span<const TokenId> ids) {
  for (const bool skip_special_tokens : {false, true}) {
    Detokenizer stream(tokenizer, skip_special_tokens);
    std::string joined;
    for (const TokenId id : ids) {
      check_property(id >= 0 && id < tokenizer.size(), "an id lies in the vocabulary");
      const std::string piece = stream.push(id);
      check_property(is_utf8(piece), "a streamed piece is UTF-8");
      joined += piece;
    }
    joined += stream.flush();
    check_property(is_utf8(joined), "a stream ends on a whole character");
  }
}

void check_encoding(const Tokenizer& tokenizer, std::string_view text) {
  const std::vector<TokenId> bare = tokenizer.encode(text, /*add_special_tokens=*/false);
  const std::vector<TokenId> framed = tokenizer.encode(text, /*add_special_tokens=*/true);
  const auto found = std::search(framed.begin(), framed.end(), bare.begin(), bare.end());
  check_property(found != framed.end() || bare.empty(), "special tokens only go round the text");
  check_decoding(tokenizer, framed);
  const ByteRange plain{text.size() / 3, text.size() / 2};
  check_decoding(tokenizer, tokenizer.encode(text, /*add_special_tokens=*/false, {&plain, 1}));
}

Tokenizer lossless_tokenizer() {
  std::string vocabulary = R"("ab": 256, "abab": 257)";
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = spell_bytes(std::string(1, static_cast<char>(byte)));
    vocabulary += concat(", ", std::quoted(spelling), ": ", byte);
  }
  const MemoryFile file(concat(
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "added_tokens": [],)",
      R"("decoder": {"type": "ByteLevel"}, "model": {"merges": ["a b", "ab ab"], "vocab": {)",
      vocabulary, "}}}"));
  return Tokenizer(file.path());
}

void check_round_trip(std::string_view text) {
  static const Tokenizer lossless = lossless_tokenizer();
  check_property(lossless.decode(lossless.encode(text, false), false) == text,
                 "a byte-level tokenizer loses nothing");
}

}  // namespace

void fuzz(std::string_view input) {
  const auto [file, rest] = split_at_zero(input);
  const Tokenizer tokenizer(MemoryFile(file).path());
  std::string bytes(rest);

  std::vector<TokenId> ids;
  for (const unsigned char byte : bytes) {
    if (byte < tokenizer.size()) ids.push_back(byte);
  }
  check_decoding(tokenizer, ids);

  const std::string text = take_characters(bytes);
  check_property(is_utf8(text), "bad bytes are replaced");
  check_round_trip(text);
  check_encoding(tokenizer, text);
}

}  // namespace outrider
