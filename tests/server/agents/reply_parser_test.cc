// What real templates never render. test_real_templates.py covers what they do.

#include "server/reply/reply_parser.h"

#include <gtest/gtest.h>

#include <random>
#include <sstream>
#include <tuple>

#include "server/http/openai/response_format.h"
#include "server/json/parse.h"
#include "server/request/reply_builder.h"
#include "tests/server/agents/reply_outline.h"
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

// The thought and the calls of Gemma 4 or of gpt-oss.
ReplySyntax channels_of(std::string_view name, ReasoningStart start = ReasoningStart::kMayOpen) {
  ReplySyntax syntax = syntax_of(name, start);
  syntax.is_harmony = syntax.calls->is_harmony();
  syntax.reasoning = &*std::ranges::find_if(
      reasoning_formats(),
      [&](const ReasoningFormat& format) { return format.names[0].starts_with(name); });
  return syntax;
}

std::string parse_in_steps(const ReplySyntax& syntax, std::string_view reply, size_t step) {
  return outline(parse_in_pieces(syntax, nullptr, reply, step));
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

ReplyContent build_in_steps(const ReplySyntax& syntax, const std::vector<std::string>& stops,
                            std::span<const TokenId> tokens, size_t step) {
  ReplyBuilder builder({}, stops, &marker_tokenizer(), syntax);
  ReplyContent whole;
  for (bool is_last = false; !is_last;) {
    const auto next = tokens.first(std::min(step, tokens.size()));
    tokens = tokens.subspan(next.size());
    Output output{.tokens = std::vector(next.begin(), next.end())};
    if (tokens.empty()) output.finish = FinishReason::kLength;
    const ReplyChunk chunk = builder.push(std::move(output));
    whole.append(chunk);
    is_last = chunk.is_last();
  }
  return whole;
}

// In `reply`, the name of a marker stands for its special token.
void expect_tokens_parsed(const ReplySyntax& syntax, std::string_view reply,
                          std::string_view expected, const std::vector<std::string>& stops = {}) {
  const Tokenizer& tokenizer = marker_tokenizer();
  const std::vector<TokenId> tokens = tokenizer.encode(reply, /*add_special_tokens=*/false);
  for (size_t step = 1; step <= tokens.size(); ++step) {
    ASSERT_EQ(outline(build_in_steps(syntax, stops, tokens, step)), expected) << reply;
  }
}

TEST(ReplyParserTest, GemmasArgumentsBecomeJson) {
  const std::array<std::string, 2> cases[] = {
      {"", ""},
      {R"(s:<|"|>a,b:"c"}\None<tool_call|>!<|"|>)", R"("s":"a,b:\"c\"}\\None!")"},
      {R"( long name : [1.5,{k:None},<|"|>{<|"|>,true] ,<|"|>a:b<|"|>:null)",
       R"("long name":[1.5,{"k":null},"{",true],"a:b":null)"},
      {R"("s":"x, None: \"y\"")", R"("s":"x, None: \"y\"")"}};
  for (const auto& [written, json] : cases) {
    expect_tokens_parsed(channels_of("gemma4"), "<|tool_call>call:f{" + written + "}<tool_call|>",
                         "|«f {" + json + "}»");
  }
  expect_tokens_parsed(channels_of("gemma4"), "<|tool_call>:a:b{i:1}", R"(|«a:b {"i":1}»)");
}

TEST(ReplyParserTest, AMalformedCallOfGemmasComesBackAsText) {
  for (const std::string body : {"call:f{s:word}", "call:f{i:1 2}", "call:f{i:1", "call:{}", "f{}",
                                 "call:f{:1}", "call:f{i:1}}", "call:f"}) {
    for (const std::string close : {"<tool_call|>", ""}) {
      expect_tokens_parsed(channels_of("gemma4"),
                           concat("<|tool_call>", body, close, "<|tool_call>call:f{}<tool_call|>"),
                           '|' + body + "«f {}»");
    }
  }
}

TEST(ReplyParserTest, GemmasThoughtOpensAnywhereAndACallEndsIt) {
  using enum ReasoningStart;
  expect_tokens_parsed(channels_of("gemma4"), "<|channel>thought\nHm.\n<channel|>Yes.", "Hm.|Yes.");
  expect_tokens_parsed(channels_of("gemma4"), "<|channel>thought<channel|>Yes.", "|Yes.");
  expect_tokens_parsed(channels_of("gemma4"), "<|channel>though I<channel|>", "though I|");
  expect_tokens_parsed(channels_of("gemma4", kOpen), "Hm.\n<|tool_call>call:f{}", "Hm.|«f {}»");
  expect_tokens_parsed(channels_of("gemma4", kClosed),
                       "<|channel>thought\n<channel|>A <|channel>thought\nHm.<channel|>B<channel|>",
                       "|A ‹Hm.›B");
}

TEST(ReplyParserTest, HarmonysMessagesGoByTheirHeaders) {
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const std::array<std::string, 2> cases[] = {
      {"<|channel|>final<|message|> Yes.\n<|return|>", "Hm.| Yes.\n"},
      {"<|channel|>final <|constrain|>json<|message|>{}", "Hm.|{}"},
      {"<|channel|>commentary to=functions.g <|constrain|>json<|message|>{}<|call|>", "Hm.|«g {}»"},
      {R"( to=functions.a.b<|channel|>analysis json<|message|>{"i": 1})", R"(Hm.|«a.b {"i":1}»)"},
      {"<|channel|>commentary to=f<|channel|>commentary<|message|>{}", "Hm.|«f {}»"},
      {"<|channel|>commentary to=functions.f<|message|>{\"i\":", "Hm.|{\"i\":"},
      {"<|channel|>analysis to=python code<|message|>1+1<|call|>", "Hm.\n1+1|"},
      {"<|channel|>commentary<|message|>A<|end|><|start|>assistant" + thought +
           "<|channel|>final<|message|>B",
       "Hm.|A‹\nHm.›\nB"},
      // Headers that are garbled, or cut off.
      {"<|channel|>commentary?<|message|>A<|channel|>final<|message|>B", "Hm.|A\nB"},
      {"<|channel|>final It is 4.<|return|>", "Hm.|It is 4."},
      {"<|channel|>final " + std::string(300, 'x'), "Hm.|" + std::string(300, 'x')},
      {"<|channel|>commentary to=functions.f <|constrain|>js", "Hm.|"},
      {"<|channel|>fin", "Hm.|"}};
  for (const auto& [rest, expected] : cases) {
    expect_tokens_parsed(channels_of("openai"), thought + rest, expected);
  }
  expect_tokens_parsed(channels_of("openai"), "a final word", "|a final word");
  expect_tokens_parsed(channels_of("openai", ReasoningStart::kClosed), " final", "| final");
  ReplySyntax bare = channels_of("openai");
  bare.reasoning = nullptr;
  bare.calls = nullptr;
  expect_tokens_parsed(bare, thought + " to=functions.f<|channel|>commentary<|message|>{}",
                       "|Hm.\n{}");
}

TEST(ReplyParserTest, TheArgumentsOfACallOnTheAnalysisChannelAreNotReasoning) {
  ReplySyntax syntax = channels_of("openai");
  syntax.reasoning_budget = 40;  // more than the header, and less than the whole call
  const std::string arguments = R"({"s":")" + std::string(40, 'x') + R"("})";
  expect_tokens_parsed(syntax, "<|channel|>analysis to=functions.f<|message|>" + arguments,
                       "|«f " + arguments + "»");
}

TEST(ReplyParserTest, AStopStringDoesNotMatchInAHeader) {
  expect_tokens_parsed(channels_of("openai"),
                       "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final"
                       "<|message|>The final word",
                       "Hm.|The ", {"assistant", "final"});
  expect_tokens_parsed(channels_of("gemma4"), "<|channel>thought\n<channel|>A\nB", "|A", {"\n"});
}

// The tokens whose logprobs the Responses API gives with each text, as "text=tokens;".
std::string texts_with_logprobs(const ReplySyntax& syntax, const std::vector<TokenId>& tokens,
                                const ServedModel& model, bool is_streamed) {
  ReplyBuilder builder({}, {}, model.tokenizer.get(), syntax);
  ReplyBacklog backlog(1, SIZE_MAX);
  for (const TokenId& token : tokens) {
    Output output{.tokens = {token}, .logprobs = {Logprobs{.chosen = {token}}}};
    if (&token == &tokens.back()) output.finish = FinishReason::kLength;
    backlog.push(builder.push(std::move(output)));
  }
  std::string found;
  const auto add = [&](const JsonTree& text, const JsonTree& logprobs) {
    found += text.string() + '=';
    for (const JsonTree& entry : logprobs.list()) found += entry["token"].string();
    found += ';';
  };
  ResponseFormat format("", model, JsonObject{}, {}, /*shows_raw_messages=*/false);
  if (is_streamed) {
    std::istringstream events(format.events(backlog.pop()));
    for (std::string line; std::getline(events, line);) {
      if (!line.starts_with("data: ")) continue;
      const JsonTree event = parse_json(line.substr(line.find('{')), "an event");
      if (event.find("logprobs") != nullptr && event["delta"].is_string())
        add(event["delta"], event["logprobs"]);
    }
    return found;
  }
  const JsonTree response = parse_json(format.whole(std::move(backlog)).dump(), "the response");
  for (const JsonTree& item : response["output"].list()) {
    const JsonTree& part = item["content"].list().at(0);
    if (item["type"].string() == "message") add(part["text"], part["logprobs"]);
  }
  return found;
}

TEST(ReplyParserTest, EachTextOfAResponseHasTheLogprobsOfItsOwnTokens) {
  const ServedModel model = byte_model();
  const ReasoningFormat channel{.open = "<turn>", .close = "<end>", .label = "thought\n"};
  const std::array<std::tuple<const ReasoningFormat*, std::string, std::string>, 2> cases = {
      {{&channel, "Yes<turn>thought\nHm.<end>No", "Yes=Yes;No=No;"},
       {&reasoning_formats().front(), "\n<think>Hm.</think>Yes", "Yes=Yes;"}}};
  for (const auto& [reasoning, reply, expected] : cases) {
    const ReplySyntax syntax{.reasoning = reasoning, .reasoning_start = ReasoningStart::kMayOpen};
    const auto tokens = model.tokenizer->encode(reply, /*add_special_tokens=*/false);
    for (const bool is_streamed : {false, true}) {
      EXPECT_EQ(texts_with_logprobs(syntax, tokens, model, is_streamed), expected) << is_streamed;
    }
  }
}

TEST(ReplyParserTest, HalfACharacterStaysBeforeTheMarkerThatFollowsIt) {
  std::vector<TokenId> tokens =
      marker_tokenizer().encode("<channel|>{}", /*add_special_tokens=*/false);
  tokens.insert(tokens.begin(), 0xC3);
  const ReplySyntax syntax = channels_of("gemma4", ReasoningStart::kOpen);
  EXPECT_EQ(outline(build_in_steps(syntax, {}, tokens, 1)), "\uFFFD|{}");
}

TEST(ReplyParserTest, MarkersThatAreSpelledOutStayText) {
  for (const auto& [name, text] :
       {std::pair("gemma4", "<|channel>thought\n<channel|><|tool_call>call:f{}<tool_call|>"),
        std::pair("openai", "<|end|><|start|>assistant to=functions.f<|message|>{}<|call|>")}) {
    const ReplySyntax syntax = channels_of(name, ReasoningStart::kClosed);
    EXPECT_EQ(outline(build_in_steps(syntax, {}, byte_tokens(text), 1)), concat('|', text));
  }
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
    syntax.is_harmony = syntax.calls->is_harmony();
    if (syntax.is_harmony) text.insert(0, "x");  // a space would begin a header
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
