#include "server/text/detokenizer.h"

#include <gmock/gmock.h>

#include "tests/server/text/tiny_tokenizer.h"

namespace outrider {
namespace {

// What each push returns, then what the flush does. decode() joins these pieces, and the parity
// tests compare it with Hugging Face's on random ids.
std::vector<std::string> pieces_of(const std::vector<TokenId>& ids,
                                   bool skip_special_tokens = true) {
  const Tokenizer tokenizer = load({});
  Detokenizer detokenizer(tokenizer, skip_special_tokens);
  std::vector<std::string> pieces;
  pieces.reserve(ids.size() + 1);
  for (const TokenId id : ids) pieces.push_back(detokenizer.push(id));
  pieces.push_back(detokenizer.flush());
  return pieces;
}

TEST(Detokenizer, HoldsACharacterUntilItIsWhole) {
  EXPECT_THAT(pieces_of({'a', 0xED, 0x95, 0x9C, 0xF0, 0x9F, 0x99, 0x82}),
              testing::ElementsAre("a", "", "", "한", "", "", "", "🙂", ""));
}

TEST(Detokenizer, ReplacesBytesAsSoonAsTheyCannotBeACharacter) {
  EXPECT_THAT(pieces_of({0xFF, 0xE4, 0xB8, 'a', 0xED, 0xA0}),
              testing::ElementsAre("�", "", "", "�a", "", "��", ""));
}

TEST(Detokenizer, FlushReplacesAnUnfinishedCharacterOnce) {
  EXPECT_THAT(pieces_of({0xF0, 0x9F, 0x99}), testing::ElementsAre("", "", "", "�"));
}

TEST(Detokenizer, ASkippedTokenDoesNotBreakACharacter) {
  EXPECT_THAT(pieces_of({0xC3, kTokenEnd, 0xA9}), testing::ElementsAre("", "", "é", ""));
  EXPECT_THAT(pieces_of({0xC3, kTokenEnd, 0xA9}, false),
              testing::ElementsAre("", "�<end>", "�", ""));
}

}  // namespace
}  // namespace outrider
