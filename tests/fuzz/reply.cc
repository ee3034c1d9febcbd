// The input is a digit each for the format of calls, the format of reasoning and the options; the
// schema of the tool `f`; a zero byte; and then a reply.

#include "server/json/parse.h"
#include "server/text/detokenizer.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/text.h"
#include "tests/server/agents/reply_outline.h"

namespace outrider {
namespace {

// One past the last record stands for none.
template <class Format>
const Format* pick(std::span<const Format> formats, char digit) {
  const size_t index = static_cast<unsigned char>(digit - '0') % (formats.size() + 1);
  return index < formats.size() ? &formats[index] : nullptr;
}

template <class Format>
bool is_harmony(const Format* format) {
  return format != nullptr && format->is_harmony();
}

// As ReplyBuilder gives it to the parser, if each marker is a special token.
std::string with_codes(std::string_view reply, const ReplySyntax& syntax) {
  const Tokenizer& tokenizer = marker_tokenizer();
  const std::unique_ptr<ReplyParser> parser = ReplyParser::make(syntax, &tokenizer);
  Detokenizer detokenizer(tokenizer, /*skip_special_tokens=*/true);
  std::string text;
  for (const TokenId token : tokenizer.encode(reply, /*add_special_tokens=*/false)) {
    text += detokenizer.push(token) + parser->marker_code(token);
  }
  return text;
}

void check_content(const ReplyContent& content, const ReplySyntax& syntax) {
  check_property(is_utf8(content.reasoning) && is_utf8(content.text), "texts are UTF-8");
  check_property(syntax.reasoning != nullptr || content.reasoning.empty(),
                 "reasoning has a format");
  check_property(!syntax.has_single_call || content.tool_calls.size() <= 1, "a single call is one");
  for (const ToolCall& call : content.tool_calls) {
    check_property(!call.name.empty() && is_utf8(call.name), "a call has a name");
    check_property(try_parse_json(call.arguments).value_or(JsonTree()).is_object(),
                   "arguments are a JSON object");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const auto [head, reply] = split_at_zero(input);
  require(head.size() >= 3, "the options are missing");
  require_utf8(reply, "the reply");
  const unsigned options = static_cast<unsigned char>(head[2] - '0');
  const ParsedTool tool{.name = "f", .parameters = parse_json(head.substr(3), "the schema")};
  ReplySyntax syntax{.reasoning = pick(reasoning_formats(), head[1]),
                     .reasoning_start = static_cast<ReasoningStart>(options / 4 % 3),
                     .calls = pick(tool_formats(), head[0]),
                     .tools = std::make_shared<std::vector<ParsedTool>>(1, tool),
                     .has_single_call = (options & 2U) != 0};
  syntax.is_harmony = is_harmony(syntax.calls) || is_harmony(syntax.reasoning);
  const Tokenizer* tokenizer = (options & 1U) != 0 ? &marker_tokenizer() : nullptr;
  const std::string text = tokenizer != nullptr ? with_codes(reply, syntax) : std::string(reply);

  const ReplyContent whole = parse_in_pieces(syntax, tokenizer, text, text.size());
  check_content(whole, syntax);
  for (const size_t step : {size_t{1}, 2 + text.size() % 13}) {
    check_property(outline(parse_in_pieces(syntax, tokenizer, text, step)) == outline(whole),
                   "every cut gives the same result");
  }
  const bool is_plain =
      !syntax.is_harmony && syntax.reasoning == nullptr && whole.tool_calls.empty();
  check_property(!is_plain || whole.text == MarkerCodes::without_codes(text),
                 "without a call or a thought, the text is kept to the byte");
}

}  // namespace outrider
