#include "engine/grammar/matcher.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/engine/support/tiny_grammars.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

std::shared_ptr<const LoadedGrammar> load_tiny(const GrammarSpec& spec) {
  const std::shared_ptr<const Grammar> grammar = tiny_grammar(spec);
  GrammarStore store;
  store.set_vocabulary(*grammar->vocabulary);
  store.load(grammar->id, grammar->image);
  return store.at(grammar->id);
}

// A token for each byte, but '@' for the call marker and '#' for the end of the reasoning.
bool matches(const std::shared_ptr<const LoadedGrammar>& grammar, const std::string& text) {
  Matcher matcher(grammar, {kTinyStop});
  for (const unsigned char byte : text) {
    const TokenId token = byte == '@' ? kTinyCall : byte == '#' ? kTinyEndThink : byte;
    if (!allows(matcher.mask(), token)) return false;
    EXPECT_TRUE(matcher.accept(token));
  }
  return allows(matcher.mask(), kTinyStop);
}

void expect_language(const GrammarSpec& spec, const std::vector<std::string>& inside,
                     const std::vector<std::string>& outside) {
  const auto grammar = load_tiny(spec);
  for (const std::string& text : inside) EXPECT_TRUE(matches(grammar, text)) << text;
  for (const std::string& text : outside) EXPECT_FALSE(matches(grammar, text)) << text;
}

std::vector<TokenId> allowed_tokens(Matcher& matcher) {
  const TokenMask mask = matcher.mask();
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < std::ssize(mask) * kMaskWordBits; ++token) {
    if (allows(mask, token)) tokens.push_back(token);
  }
  return tokens;
}

GrammarSpec call_tag() {
  return {GrammarKind::kStructuralTag, R"({"type": "structural_tag", "format": {
      "type": "triggered_tags", "triggers": ["<|call|>"], "tags": [{"begin": "<|call|>", "end": ";",
      "content": {"type": "json_schema", "json_schema": {"type": "object", "required": ["z", "a"],
                  "properties": {"z": {"type": "string"}, "a": {"const": "<|call|>"}}}}}]}})"};
}

TEST(Grammars, EachKindHasItsLanguage) {
  expect_language(person_spec(), {R"({"name": "bo", "age": 7, "colour": "red"})"},
                  {R"({"name":"bo", "age": 7, "colour": "red"})", R"({"name": "bo", "age": 7})",
                   R"({"name": "bo", "age": 120, "colour": "red"})", ""});
  expect_language({GrammarKind::kJsonObject}, {"{}", R"({"a": [1.5e3, {"b": null}], "c": "\n"})"},
                  {"[]", "1", R"({"a": 01})", "{} "});
  expect_language({GrammarKind::kRegex, R"(\d{2}-[a-c]+)"}, {"12-abc"}, {"1-a", "12-", "12-ad"});
  expect_language({.kind = GrammarKind::kChoice, .choices = {"a.c", "\"\\\n\t", "é😀", "", "x|y"}},
                  {"a.c", "\"\\\n\t", "é😀", "", "x|y"}, {"abc", "é", "x"});
  expect_language({GrammarKind::kEbnf, R"~(root ::= "(" root ")" | "x")~"}, {"((x))"}, {"((x)"});
  expect_language({GrammarKind::kEbnf, "start: WORD \"!\"\nWORD: /[a-z]+/"}, {"hi!"}, {"hi", "!"});
}

TEST(Grammars, ANamedSpecialTokenIsThatTokenAloneAndNeverPartOfAString) {
  expect_language(call_tag(),
                  {"text", R"(so @{"z": "", "a": "<|call|>"}; done)", "<|call|> is only text"},
                  {"@text", R"(@{"z": "@", "a": "<|call|>"};)", R"(@{"z": "", "a": "@"};)",
                   R"(@{"a": "<|call|>", "z": ""};)", "other special tokens # are barred"});
  expect_language({GrammarKind::kRegex, ".*"}, {"<|call|>"}, {"@", "#"});
}

TEST(Grammars, ReasoningComesBeforeTheAnswer) {
  GrammarSpec spec{.kind = GrammarKind::kChoice, .choices = {"yes"}, .reasoning_end = "</think>"};
  expect_language(spec, {"#yes", "no, or </think>?#\n\nyes"}, {"yes", "hm#no", "a#b#yes", "hm#"});
  spec.reasoning_begin = "<think>";
  expect_language(spec, {"yes", "<think>no#\nyes"}, {"no#yes", "<think>yes", "\nyes"});
}

TEST(Grammars, WhiteSpaceInJsonIsBounded) {
  const std::string most(kMaxJsonWhitespace, '\n');
  expect_language({GrammarKind::kJsonObject}, {"{" + most + R"("a":[)" + most + "1]}"},
                  {"{" + most + R"( "a":1})", R"({"a":[ )" + most + "1]}"});
  expect_language(call_tag(), {"@{" + most + R"("z":"","a":"<|call|>"};)"},
                  {"@{ " + most + R"("z":"","a":"<|call|>"};)"});
  // Elsewhere it is not: in strings, in free text, in a regex, and where nothing else may come.
  const std::string spaces(30, ' ');
  expect_language(call_tag(), {most + most + R"(@{"z":")" + spaces + R"(","a":"<|call|>"};)"}, {});
  expect_language({GrammarKind::kRegex, R"(\s*)"}, {spaces}, {});
  expect_language(
      {GrammarKind::kStructuralTag, R"({"format": {"type": "regex", "pattern": "[ \\n]{30}"}})"},
      {spaces}, {});
}

TEST(Grammars, StopTokensAreAllowedExactlyWhereTheGrammarIsComplete) {
  Matcher matcher(load_tiny({GrammarKind::kRegex, "[xy]z?"}), {'y', kTinyStop, 400});
  EXPECT_THAT(allowed_tokens(matcher), testing::ElementsAre('x'));
  ASSERT_TRUE(matcher.accept('x'));
  EXPECT_THAT(allowed_tokens(matcher), testing::ElementsAre('y', 'z', kTinyStop, 400));
}

TEST(Grammars, AMaskDependsOnlyOnTheAcceptedTokens) {
  GrammarSpec reasoned = person_spec(true);
  reasoned.reasoning_end = "</think>";
  const GrammarSpec lengths{GrammarKind::kJsonSchema, R"({"type": "array", "maxItems": 5,
      "items": {"type": "string", "minLength": 2, "maxLength": 4}})"};
  const GrammarSpec budget{GrammarKind::kEbnf, "root ::= (a \";\")*\na[max_chars=3] ::= [a-z]*"};
  std::mt19937 random(1);
  for (const GrammarSpec& spec :
       {reasoned, lengths, budget, call_tag(), GrammarSpec{GrammarKind::kJsonObject}}) {
    const auto grammar = load_tiny(spec);
    for (int reply = 0; reply < 10; ++reply) {
      Matcher straight(grammar, {});
      Matcher drafting(grammar, {});
      const auto take_any = [&](Matcher& matcher) {
        const std::vector<TokenId> tokens = allowed_tokens(matcher);
        if (tokens.empty()) return kNoToken;
        const TokenId token = random() % 8 == 0 ? tokens.back() : tokens[random() % tokens.size()];
        EXPECT_TRUE(matcher.accept(token));
        return token;
      };
      for (int position = 0; position < 40; ++position) {
        int drafts = 0;
        while (random() % 4 != 0 && take_any(drafting) != kNoToken) ++drafts;
        drafting.roll_back(drafts);
        if (random() % 2 == 0) {
          ASSERT_EQ(allowed_tokens(drafting), allowed_tokens(straight)) << spec.text;
        }
        const TokenId token = take_any(straight);
        if (token == kNoToken) break;
        ASSERT_TRUE(drafting.accept(token));
      }
    }
  }
}

TEST(Grammars, ForcedTextIsSpelledWithTheLongestTokens) {
  Matcher matcher(load_tiny(person_spec()), {kTinyStop});
  std::vector<std::string> pieces;
  for (matcher.mask(); matcher.forced_token() != kNoToken; matcher.mask()) {
    const TokenId token = matcher.forced_token();
    pieces.push_back(tiny_text({&token, 1}));
    ASSERT_TRUE(matcher.accept(token));
  }
  EXPECT_THAT(pieces, testing::ElementsAre("{\"", "name", "\":", " \""));
}

TEST(Grammars, WhatWouldNotBeEnforcedIsRefusedWithItsCause) {
  const auto refusal = [](GrammarKind kind, const std::string& text) {
    return error_of([&] { tiny_grammar({kind, text}); });
  };
  EXPECT_THAT(refusal(GrammarKind::kJsonSchema, "{"), HasSubstr("JSON"));
  EXPECT_THAT(refusal(GrammarKind::kJsonSchema, R"({"type": "number", "multipleOf": 0.5})"),
              HasSubstr("would not be enforced (multipleOf"));
  EXPECT_THAT(refusal(GrammarKind::kJsonSchema, R"({"$ref": "other.json"})"),
              HasSubstr("other.json"));
  EXPECT_THAT(refusal(GrammarKind::kRegex, "(a"), HasSubstr("parenthes"));
  EXPECT_THAT(refusal(GrammarKind::kChoice, ""), HasSubstr("nothing to choose from"));
  EXPECT_THAT(refusal(GrammarKind::kEbnf, "root ::= missing"), HasSubstr("missing"));
  EXPECT_THAT(refusal(GrammarKind::kEbnf, "root ::= a\na[max_tokens=3] ::= [a-z]*"),
              HasSubstr("max_tokens is not supported"));
  EXPECT_THAT(refusal(GrammarKind::kEbnf, "root ::= a\na[temperature=0.5] ::= [a-z]*"),
              HasSubstr("temperature is not supported"));
  EXPECT_THAT(
      refusal(GrammarKind::kStructuralTag, R"({"format": {"type": "any_text", "max_tokens": 3}})"),
      HasSubstr("max_tokens is not supported"));
  EXPECT_THAT(refusal(GrammarKind::kStructuralTag, "{}"), HasSubstr("format"));
  EXPECT_THAT(refusal(GrammarKind::kEbnf, "root ::= ("), testing::Not(HasSubstr(".cc")));
}

}  // namespace
}  // namespace outrider
