#include "server/reply/harmony_parser.h"

#include <algorithm>
#include <utility>

#include "server/json/parse.h"
#include "server/reply/call_reader.h"
#include "server/reply/harmony.h"

namespace outrider {
namespace {

constexpr size_t kMaxHeaderBytes = 256;  // a tool's name has up to 128

// Takes blanks and a word off the front.
std::string_view take_word(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(kBlanks));
  text.remove_prefix(word.size());
  return word;
}

// Whether the word belongs in a header. With `may_be_cut`, a prefix of such a word counts too.
bool is_header_word(std::string_view word, bool may_be_cut) {
  using namespace harmony;
  constexpr std::array<std::string_view, 6> kWords = {kAssistant, kAnalysis, kCommentary,
                                                      kFinal,     kTo,       "json"};
  return word.starts_with(kTo) || std::ranges::any_of(kWords, [&](std::string_view known) {
           return may_be_cut ? known.starts_with(word) : known == word;
         });
}

}  // namespace

HarmonyParser::HarmonyParser(ReplySyntax reply_syntax, const Tokenizer* tokenizer)
    : ReplyParser(std::move(reply_syntax), tokenizer),
      is_header_open_(syntax().reasoning_start != ReasoningStart::kClosed) {
  for (const std::string_view marker : harmony::kMarkers) spellings_.push_back(codes().add(marker));
  markers_ = MarkerSearch(spellings_, "");
}

void HarmonyParser::push_byte(char byte, ReplyContent& content) {
  std::string passed;
  const bool ends_marker = markers_.push(byte, passed);
  add_bytes(passed, content);
  if (!ends_marker) return;
  add_marker(harmony::kMarkers[std::ranges::find(spellings_, markers_.take()) - spellings_.begin()],
             content);
}

void HarmonyParser::add_marker(std::string_view marker, ReplyContent& content) {
  using namespace harmony;
  if (marker == kMessage) {
    if (is_header_open_) end_header();
    return;
  }
  if (marker == kConstrain && !is_header_open_) return;
  const bool is_of_header = marker == kChannel || marker == kConstrain;
  if (!is_of_header || !is_header_open_) end_message(content);
  has_marker_ = is_of_header || marker == kStart;
  if (has_marker_) add_bytes(" ", content);
}

void HarmonyParser::add_bytes(std::string_view bytes, ReplyContent& content) {
  if (!is_header_open_) {
    if (function_.empty()) return write(bytes, content);
    arguments_ += bytes;
    return;
  }
  header_ += bytes;
  if (header_.size() > kMaxHeaderBytes) abandon_header(content);
}

void HarmonyParser::end_header() {
  using namespace harmony;
  std::string_view recipient;
  for (std::string_view rest = header_; !rest.empty();) {
    const std::string_view word = take_word(rest);
    if (word.starts_with(kAnalysis)) is_thought_ = syntax().reasoning != nullptr;
    if (word.starts_with(kTo) && recipient.empty()) recipient = word.substr(kTo.size());
  }
  // Other recipients are the tools that the model was trained with, such as `python`.
  if (syntax().calls != nullptr && recipient.starts_with(kFunctions)) {
    function_ = recipient.substr(kFunctions.size());
  } else if (syntax().calls != nullptr && find_tool(*syntax().tools, recipient) != nullptr) {
    function_ = recipient;
  }
  header_.clear();
  is_header_open_ = false;
}

// Ends a header that has no <|message|>. Its leading header words count, and the rest is the body.
void HarmonyParser::abandon_header(ReplyContent& content) {
  std::string_view body = header_;
  // Without a marker or the space before a recipient, the model has written no header at all.
  for (std::string_view rest = body; rest.starts_with(' '); body = rest) {
    const std::string_view word = take_word(rest);
    if (is_header_word(word, /*may_be_cut=*/rest.empty())) continue;
    body.remove_prefix(has_marker_ ? word.data() - body.data() : 0);
    break;
  }
  const std::string bytes(body);
  header_.resize(header_.size() - bytes.size());
  end_header();
  add_bytes(bytes, content);
}

void HarmonyParser::end_message(ReplyContent& content) {
  if (is_header_open_) abandon_header(content);
  if (!function_.empty()) {
    const std::optional<JsonTree> arguments = try_parse_json(arguments_);
    std::optional<ToolCall> call = arguments ? make_call(function_, *arguments) : std::nullopt;
    is_thought_ = false;
    if (call) {
      add_call(std::move(*call), content);
    } else {
      write(arguments_, content);
    }
  }
  function_.clear();
  arguments_.clear();
  is_header_open_ = true;
  has_marker_ = is_thought_ = has_written_ = false;
}

// As in vLLM, a line break parts two messages of one kind.
void HarmonyParser::write(std::string_view bytes, ReplyContent& content) {
  if (bytes.empty()) return;
  std::string& target = is_thought_ ? content.reasoning : content.text;
  if (!std::exchange(has_written_, true)) {
    if (is_thought_ && (has_text_ || has_called())) content.resume_reasoning();
    if (std::exchange(is_thought_ ? has_reasoning_ : has_text_, true)) target += '\n';
  }
  target += bytes;
}

void HarmonyParser::finish(ReplyContent& content) {
  add_bytes(markers_.take(), content);
  end_message(content);
}

}  // namespace outrider
