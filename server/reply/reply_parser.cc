#include "server/reply/reply_parser.h"

#include <iomanip>
#include <random>
#include <utility>

#include "core/error.h"
#include "server/reply/harmony_parser.h"
#include "server/reply/inline_parser.h"

namespace outrider {

std::string random_id(std::string_view prefix) {
  std::random_device entropy;
  std::string id(prefix);
  for (int i = 0; i < 4; ++i) id += concat(std::hex, std::setw(8), std::setfill('0'), entropy());
  return id;
}

std::unique_ptr<ReplyParser> ReplyParser::make(ReplySyntax syntax, const Tokenizer* tokenizer) {
  if (syntax.is_harmony) return std::make_unique<HarmonyParser>(std::move(syntax), tokenizer);
  return std::make_unique<InlineParser>(std::move(syntax), tokenizer);
}

void ReplyParser::push(std::string_view text, ReplyContent& content) {
  for (const char byte : text) {
    if (!is_done()) push_byte(byte, content);
  }
}

void ReplyParser::add_call(ToolCall call, ReplyContent& content) {
  if (is_done()) return;
  call.id = random_id("call_");
  content.tool_calls.push_back({std::move(call), content.text.size()});
  has_called_ = true;
}

}  // namespace outrider
