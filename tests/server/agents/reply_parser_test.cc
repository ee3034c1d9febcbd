// What real templates never render. test_real_templates.py covers what they do.

#include "server/reply/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

#include "server/json/parse.h"
#include "server/request/reply_builder.h"
#include "tests/server/byte_model.h"

namespace outrider {
namespace {

ReplySyntax syntax_of(std::string_view name, ReasoningStart start = ReasoningStart::kMayOpen) {
  const ParsedTool tool{.name = "f",
                        .parameters = parse_json(R"({"properties": {
      "s": {"type": "string"}, "i": {"type": "integer"}, "e": {"$ref": "#/$defs/E"},
      "o": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}},
      "$defs": {"E": {"enum": ["1", "two"]}}})",
                                                 "the schema")};
  const auto has_name = [&](const ToolFormat& format) { return format.names[0] == name; };
  return {.reasoning = &reasoning_formats().front(),
          .reasoning_start = start,
          .calls = &*std::ranges::find_if(tool_formats(), has_name),
          .tools = std::make_shared<std::vector<ParsedTool>>(1, tool)};
}

// "reasoning|text", with each call in its place as «name arguments».
std::string outline(const ReplyContent& content) {
  std::string text = content.text;
  for (auto call = content.tool_calls.rbegin(); call != content.tool_calls.rend(); ++call) {
    text.insert(call->text_offset, concat("«", call->name, ' ', call->arguments, "»"));
  }
  return content.reasoning + '|' + text;
}

std::string parse_in_steps(const ReplySyntax& syntax, std::string_view reply, size_t step) {
  ReplyParser parser(syntax, nullptr);
  ReplyContent whole;
  for (size_t at = 0; at < reply.size(); at += step) {
    ReplyContent part;
    parser.push(reply.substr(at, step), part);
    whole.append(part);
  }
  parser.finish(whole);
  return outline(whole);
}

void expect_parsed(const ReplySyntax& syntax, std::string_view reply, std::string_view expected) {
  for (size_t step = 1; step <= reply.size(); ++step) {
    ASSERT_EQ(parse_in_steps(syntax, reply, step), expected) << "in steps of " << step;
  }
}

TEST(ReplyParserTest, CallsAreTheSameForEveryCut) {
  expect_parsed(syntax_of("hermes"),
                "<think>\nHm.\n</think>\n\nFirst.\n<tool_call>\n"
                R"({"name": "f", "arguments": {"s": "</tool_call>}\"", "i": 12}})"
                "\n</tool_call>\n"
                R"(<tool_call>{"name": "g"}</tool_call> Then.<tool_call>)"
                R"({"arguments": "{\"i\": 1}", "name": "f"})",
                R"(Hm.|First.«f {"s":"</tool_call>}\"","i":12}»«g {}» Then.«f {"i":1}»)");
}

TEST(ReplyParserTest, AMalformedCallComesBackAsText) {
  for (const std::string body :
       {R"({"name": "f", "arguments": {"i": 1})", R"({"name": "f", "arguments": [1]})",
        R"({"name": 1})", R"({"name": "f", "i": 1})", R"({"name": "f",})", "{\"name\": \"f\n\"}",
        R"({"name": "f"} and)", "f()", ""}) {
    const std::string broken = "a <tool_call>" + body + "</tool_call>";
    expect_parsed(syntax_of("hermes"), broken + R"(<tool_call>{"name": "f"}</tool_call>)",
                  '|' + broken + "«f {}»");
  }
  expect_parsed(syntax_of("hermes"), R"(<tool_call>{"name": "f", "argu)",
                R"(|<tool_call>{"name": "f", "argu)");
  const std::string unclosed = "<tool_call>\n<function=f>\n</tool_call> and";
  expect_parsed(syntax_of("qwen3_xml"), unclosed, '|' + unclosed);
}

TEST(ReplyParserTest, TheSchemaTypesAnXmlArgument) {
  const std::array<std::string, 3> cases[] = {
      {"s", "00731", R"("00731")"},
      {"s", "true", R"("true")"},
      {"s", " a\n", R"(" a\n")"},
      {"i", "7", "7"},
      {"i", "soon", R"("soon")"},
      {"i", "1.5", R"("1.5")"},
      {"e", "1", R"("1")"},
      {"e", " two ", R"("two")"},
      {"o", "None", "null"},
      {"o", "True", "true"},
      {"x", "['it\\'s']", R"(["it's"])"},
      {"x", "Text", R"("Text")"},
      {"s", "</tool_call></parameter>!", R"("</tool_call></parameter>!")"}};
  for (const auto& [key, text, value] : cases) {
    expect_parsed(syntax_of("qwen3_xml"),
                  concat("<tool_call>\n<function=f>\n<parameter=", key, ">\n", text,
                         "\n</parameter>\n</function>\n</tool_call>"),
                  concat("|«f {\"", key, "\":", value, "}»"));
  }
}

TEST(ReplyParserTest, WithoutAMarkerOnlyAKnownToolAtTheStartIsACall) {
  const ReplySyntax llama = syntax_of("llama3_json");
  expect_parsed(llama, R"( {"name": "f", "parameters": {}})", "|«f {}»");
  for (const std::string text : {R"({"name": "Ann", "parameters": {}})", R"({"name": "f"})",
                                 R"(See {"name": "f", "parameters": {}})", "{ not JSON }"}) {
    expect_parsed(llama, text, '|' + text);
  }
  expect_parsed(syntax_of("granite"), R"([{"name": "f", "arguments": {}}])", "|«f {}»");
  expect_parsed(syntax_of("granite"), "[1] is a note", "|[1] is a note");
  expect_parsed(syntax_of("mistral"), R"([TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{})", "|«f {}»");
}

TEST(ReplyParserTest, ThePromptSetsWhereReasoningStarts) {
  using enum ReasoningStart;
  expect_parsed(syntax_of("hermes", kOpen), "One, two</thi", "One, two</thi|");
  expect_parsed(syntax_of("hermes", kOpen), "One\n</think>\n\n  Two", "One|  Two");
  expect_parsed(syntax_of("hermes", kClosed), "<think>a</think>", "|<think>a</think>");
  expect_parsed(syntax_of("hermes", kMayOpen), " <this <think>a", "| <this <think>a");
}

TEST(ReplyParserTest, TextWithoutAWholeCallOrThoughtIsKeptToTheByte) {
  constexpr std::array kPieces = {
      "<tool_call>",  "</tool_call>", "<tool", "<", "{", "}", "[", "]", "\"", "\\", " ", "\n", "a",
      "[TOOL_CALLS]", "<function=",   "<thin"};
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string text;
    while (random() % 12 != 0) text += kPieces[random() % kPieces.size()];
    ReplySyntax syntax = syntax_of("hermes");
    syntax.calls = &tool_formats()[i % tool_formats().size()];
    ASSERT_EQ(parse_in_steps(syntax, text, 1 + random() % 7), '|' + text);
  }
}

TEST(ReplyParserTest, ASpecialMarkerCountsOnlyAsItsTokenAndASingleCallEndsTheReply) {
  const ToolFormat format{.open = "<turn>"};
  ReplySyntax syntax = syntax_of("hermes");
  syntax.calls = &format;
  syntax.has_single_call = true;
  const ServedModel model = byte_model();
  std::vector<TokenId> tokens = byte_tokens(R"(<turn>{"name": "f"})");
  tokens.push_back(kTurnToken);
  std::ranges::copy(byte_tokens(R"({"name": "g"})"), std::back_inserter(tokens));
  const size_t kept = tokens.size();
  tokens.push_back('x');
  const ReplyChunk chunk = ReplyBuilder({}, {}, model.tokenizer.get(), syntax).push({tokens});
  EXPECT_EQ(outline(chunk), R"(|<turn>{"name": "f"}«g {}»)");
  EXPECT_EQ(chunk.tokens.size(), kept);
  EXPECT_TRUE(chunk.summary.value_or(Summary{}).awaits_tools);
}

TEST(ReplyParserTest, AStopStringThatSpellsASpecialTokenMatchesThatToken) {
  const ServedModel model = byte_model();
  const ReplyChunk chunk =
      ReplyBuilder({}, {"<turn>"}, model.tokenizer.get()).push({{'a', '<', kTurnToken, 'b'}});
  EXPECT_EQ(chunk.text, "a<");
  EXPECT_EQ(chunk.summary.value_or(Summary{}).stop_string, "<turn>");
}

}  // namespace
}  // namespace outrider
