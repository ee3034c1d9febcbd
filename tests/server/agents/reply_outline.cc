#include "tests/server/agents/reply_outline.h"

#include <set>

#include "core/error.h"
#include "server/reply/gemma_arguments.h"
#include "server/text/byte_level.h"
#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

Tokenizer make_marker_tokenizer() {
  std::set<std::string_view> markers(harmony::kMarkers.begin(), harmony::kMarkers.end());
  markers.insert(kGemmaQuote);
  for (const ToolFormat& format : tool_formats()) {
    markers.insert(
        {format.open, format.other_open, format.close, format.name_end, format.id_start});
  }
  for (const ReasoningFormat& format : reasoning_formats())
    markers.insert({format.open, format.close});
  markers.erase("");

  JsonObject vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.push_back({spell_bytes(std::string(1, static_cast<char>(byte))), byte});
  }
  JsonList added;
  for (const std::string_view marker : markers) {
    JsonTree token =
        JsonObject{{"id", uint64_t{256 + added.size()}}, {"content", marker}, {"special", true}};
    for (const char* flag : {"normalized", "single_word", "lstrip", "rstrip"})
      token.set(flag, false);
    added.push_back(token);
  }
  const JsonTree bytes = JsonObject{{"type", "ByteLevel"}, {"add_prefix_space", false}};
  const JsonTree model = JsonObject{{"type", "BPE"}, {"vocab", vocabulary}, {"merges", JsonList{}}};
  const JsonTree file = JsonObject{
      {"added_tokens", added}, {"pre_tokenizer", bytes}, {"decoder", bytes}, {"model", model}};
  return Tokenizer(TempFolder().write("tokenizer.json", file.dump()));
}

}  // namespace

const Tokenizer& marker_tokenizer() {
  static const Tokenizer tokenizer = make_marker_tokenizer();
  return tokenizer;
}

ReplyContent parse_in_pieces(const ReplySyntax& syntax, const Tokenizer* tokenizer,
                             std::string_view reply, size_t step) {
  const std::unique_ptr<ReplyParser> parser = ReplyParser::make(syntax, tokenizer);
  ReplyContent whole;
  for (size_t at = 0; at < reply.size(); at += step) {
    ReplyContent part;
    parser->push(reply.substr(at, step), part);
    whole.append(part);
  }
  parser->finish(whole);
  return whole;
}

std::string outline(const ReplyContent& content) {
  std::vector<ContentPlace> ends = content.resumptions;
  ends.push_back(content.end());
  std::string text;
  ContentPlace at;
  for (const ContentPlace& end : ends) {
    const std::string thought =
        content.reasoning.substr(at.reasoning, end.reasoning - at.reasoning);
    if (text.empty()) {
      text = thought + '|';
    } else if (!thought.empty()) {
      text += concat("‹", thought, "›");
    }
    for (; at.calls < end.calls; ++at.calls) {
      const PlacedCall& call = content.tool_calls[at.calls];
      text += concat(content.text.substr(at.text, call.text_offset - at.text), "«", call.name, ' ',
                     call.arguments, "»");
      at.text = call.text_offset;
    }
    text += content.text.substr(at.text, end.text - at.text);
    at = end;
  }
  return text;
}

}  // namespace outrider
