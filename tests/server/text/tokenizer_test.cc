#include "server/text/tokenizer.h"

#include <gmock/gmock.h>

#include <future>

#include "tests/server/text/tiny_tokenizer.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal(const TinyTokenizer& parts) {
  return error_of([&] { load(parts); });
}

std::string split_on(std::string_view regex, std::string_view behavior = "Isolated") {
  return concat(R"({"type": "Split", "pattern": {"Regex": ")", regex, R"("}, "behavior": ")",
                behavior, "\"}");
}

std::string pairing_error(const TinyTokenizer& target, const TinyTokenizer& draft) {
  return error_of([&] { require_same_vocabulary(load(target), load(draft)); });
}

TEST(Tokenizer, EncodesFindsAndDecodes) {
  const Tokenizer tokenizer = load({});
  EXPECT_EQ(tokenizer.size(), 258);
  EXPECT_THAT(tokenizer.encode("ab c<end>", true), ElementsAre(kTokenAb, ' ', 'c', kTokenEnd));
  EXPECT_EQ(tokenizer.find("<end>"), kTokenEnd);
  EXPECT_EQ(tokenizer.find("Ġ"), ' ');
  EXPECT_EQ(tokenizer.find(" "), std::nullopt);
  const std::vector<TokenId> ids = {kTokenAb, kTokenEnd};
  EXPECT_EQ(tokenizer.decode(ids, false), "ab<end>");
  EXPECT_EQ(tokenizer.decode(ids, true), "ab");
}

TEST(Tokenizer, ShowsAPartOfACharacterAsAReplacement) {
  const Tokenizer tokenizer = load({});
  EXPECT_EQ(tokenizer.bytes(kTokenAb), "ab");
  EXPECT_EQ(tokenizer.bytes(0xE4), "\xE4");
  EXPECT_EQ(tokenizer.decode(std::vector{0xE4}, false), "�");
}

TEST(Tokenizer, RefusesPlainRangesThatAreOutOfOrderOrOutsideTheText) {
  const Tokenizer tokenizer = load({});
  for (const std::vector<ByteRange>& plain :
       {std::vector<ByteRange>{{2, 3}, {0, 1}}, {{0, 2}, {1, 3}}, {{2, 1}}, {{0, 4}}}) {
    EXPECT_THAT(error_of([&] { tokenizer.encode("abc", false, plain); }),
                HasSubstr("plain ranges must be"));
  }
}

TEST(Tokenizer, AnUnusedIdDecodesToNothing) {
  const Tokenizer tokenizer = load({.merged_tokens = R"("ab": 300)", .added_tokens = ""});
  EXPECT_EQ(tokenizer.size(), 301);
  EXPECT_EQ(tokenizer.decode(std::vector<TokenId>{299, 300}, false), "ab");
}

TEST(Tokenizer, RefusesBadTextAndIds) {
  const Tokenizer tokenizer = load({});
  for (const char* text :
       {"ab\xFF", "ab\xE4\xB8", "ab\xED\xA0\x80", "ab\xC0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT(error_of([&] { tokenizer.encode(text, false); }),
                HasSubstr("not valid UTF-8 at byte 2"));
  }
  for (const TokenId id : {-1, 258}) {
    EXPECT_THAT(error_of([&] {
                  tokenizer.decode({&id, 1}, true);
                }),
                HasSubstr(concat("token id ", id, " is outside the vocabulary of 258")));
  }
  EXPECT_THAT(error_of([&] { tokenizer.encode(std::string((64 << 20) + 1, 'a'), false); }),
              HasSubstr("the limit is"));
}

TEST(Tokenizer, RefusesUnsupportedPartsByName) {
  EXPECT_THAT(
      refusal({.normalizer = R"({"type": "Sequence", "normalizers": [{"type": "Nmt"}]})"}),
      HasSubstr(R"(tokenizer.json: normalizer.normalizers[0].type "Nmt" is not supported)"));
  EXPECT_THAT(refusal({.pre_tokenizer = R"({"type": "Whitespace"})"}), HasSubstr("\"Whitespace\""));
  EXPECT_THAT(refusal({.pre_tokenizer = "null"}), HasSubstr("must both have a ByteLevel step"));
  EXPECT_THAT(refusal({.pre_tokenizer = split_on("a", "Twice")}), HasSubstr("behavior \"Twice\""));
  EXPECT_THAT(refusal({.post_processor = R"({"type": "BertProcessing"})"}),
              HasSubstr("\"BertProcessing\""));
  EXPECT_THAT(refusal({.decoder = R"({"type": "CTC"})"}), HasSubstr("decoder.type \"CTC\""));
  EXPECT_THAT(refusal({.decoder = R"({"type": "Strip"})"}), HasSubstr("Fuse and then Strip"));
  EXPECT_THAT(refusal({.decoder = "null"}), HasSubstr("decoder must have"));
  EXPECT_THAT(refusal({.model_options = R"("type": "Unigram")"}), HasSubstr("\"Unigram\""));
  EXPECT_THAT(refusal({.model_options = R"("dropout": 0.1)"}), HasSubstr("dropout"));
  EXPECT_THAT(refusal({.model_options = R"("end_of_word_suffix": "</w>")"}),
              HasSubstr("end_of_word_suffix"));
}

TEST(Tokenizer, RefusesPatternsThatPcre2WouldReadDifferently) {
  for (const char* regex :
       {R"(\\h)", R"(\\w+)", R"(\\p{Han})", "[a-z&&b]", "[a[b]]", "a{1,2}+", "a{,2}", "(?m:.)"}) {
    EXPECT_THAT(refusal({.pre_tokenizer = split_on(regex)}),
                HasSubstr("is not supported in the pattern"))
        << regex;
  }
  EXPECT_THAT(refusal({.pre_tokenizer = split_on("(a")}), HasSubstr("missing closing parenthesis"));
}

TEST(Tokenizer, RefusesInconsistentFiles) {
  EXPECT_THAT(refusal({.merges = R"("a c")"}),
              HasSubstr(R"(model.merges[0] needs the token "ac")"));
  EXPECT_THAT(refusal({.merges = R"("a b", ["a"])"}), HasSubstr("merges[1] must hold two tokens"));
  EXPECT_THAT(refusal({.merged_tokens = R"("ab": -1)"}),
              HasSubstr("model.vocab.ab must be an integer"));
  EXPECT_THAT(refusal({.merged_tokens = R"("ab": 97)"}), HasSubstr("share the id 97"));
  EXPECT_THAT(refusal({.merged_tokens = R"("ab": 2000000000)"}), HasSubstr("far beyond"));
  EXPECT_THAT(refusal({.added_tokens = added_token_json(300, "<end>")}), HasSubstr("the id 300"));
  EXPECT_THAT(refusal({.added_tokens = added_token_json(257, "")}), HasSubstr("content is empty"));
  EXPECT_THAT(
      refusal({.post_processor =
                   R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}],
                                             "special_tokens": {"s": {"ids": [258]}}})"}),
      HasSubstr("special_tokens.s.ids[0] is not in the vocabulary"));
  EXPECT_THAT(refusal({.normalizer = "{"}), HasSubstr("tokenizer.json: parse error"));
  std::string nested = "null";
  for (int i = 0; i < 100; ++i)
    nested = concat(R"({"type": "Sequence", "normalizers": [)", nested, "]}");
  EXPECT_THAT(refusal({.normalizer = nested}), HasSubstr("nested too deeply"));
}

TEST(Tokenizer, LimitsBacktrackingByTheLengthOfTheText) {
  const auto splitting_on = [](std::string_view regex) {
    return load({.pre_tokenizer =
                     concat(R"({"type": "Sequence", "pretokenizers": [)",
                            split_on(regex, "Removed"), ",", TinyTokenizer().pre_tokenizer, "]}")});
  };
  EXPECT_THAT(splitting_on(R"(\\s*[\\r\\n]+|\\s+)").encode(std::string(12 << 20, ' ') + "x", false),
              ElementsAre('x'));
  EXPECT_THAT(
      error_of([&] { splitting_on("(a|aa)+$").encode(std::string(100, 'a') + "b", false); }),
      HasSubstr("cannot split this text"));
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = load({.normalizer = R"({"type": "NFC"})"});
  const auto round_trips = [&](int thread) {
    const std::string text = concat("ab é 한 ", std::string(thread, 'x'), "<end> 12");
    int same = 0;
    for (int i = 0; i < 500; ++i)
      same += tokenizer.decode(tokenizer.encode(text, true), false) == text;
    return same;
  };
  std::vector<std::future<int>> threads(4);
  for (int i = 0; i < 4; ++i) threads[i] = std::async(std::launch::async, round_trips, i);
  for (std::future<int>& thread : threads) EXPECT_EQ(thread.get(), 500);
}

TEST(SameVocabulary, AcceptsAddedTokensThatOneSideLacks) {
  const TinyTokenizer more{.added_tokens = added_token_json(257, "<end>") + "," +
                                           added_token_json(258, "<think>")};
  EXPECT_EQ(pairing_error({}, more), "(no error)");
  EXPECT_EQ(pairing_error(more, {}), "(no error)");
}

TEST(SameVocabulary, NamesTheFirstIdThatDiffers) {
  EXPECT_THAT(
      pairing_error({}, {.merged_tokens = R"("ba": 256)", .merges = R"("b a")"}),
      AllOf(HasSubstr("id 256 is \"ab\" in the target's"), HasSubstr("\"ba\" in the draft's")));
  EXPECT_THAT(pairing_error({}, {.added_tokens = added_token_json(257, "<stop>")}),
              HasSubstr("id 257"));
  const TinyTokenizer longer{.merged_tokens = R"("ab": 256, "ba": 257)", .added_tokens = ""};
  EXPECT_THAT(pairing_error({.added_tokens = ""}, longer), HasSubstr("id 257 is unused"));
  EXPECT_THAT(pairing_error(longer, {.added_tokens = ""}), HasSubstr("id 257 is \"ba\""));
}

}  // namespace
}  // namespace outrider
