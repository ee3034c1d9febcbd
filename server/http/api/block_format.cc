#include "server/http/api/block_format.h"

#include <utility>

namespace outrider {

std::string BlockFormat::events(const ChoiceDelta& delta) {
  note(delta, usage_.completion_tokens);
  usage_ = delta.usage;
  std::string sent;
  if (is_streamed_ && !std::exchange(has_started_, true)) sent = start_reply();
  sent += add({BlockKind::kReasoning, delta.reasoning});
  size_t offset = 0;
  for (const PlacedCall& call : delta.tool_calls) {
    sent += add({BlockKind::kText, delta.text.substr(offset, call.text_offset - offset)});
    offset = call.text_offset;
    sent += add({BlockKind::kCall, call.arguments, call.id, call.name});
    sent += close_if_open();
  }
  sent += add({BlockKind::kText, delta.text.substr(offset)});
  summary_ = delta.summary;
  if (summary_) sent += close_if_open();
  // A comment, so that a long call that is held back does not look like a dead connection.
  return sent.empty() ? ":\n\n" : sent;
}

JsonTree BlockFormat::whole(ReplyBacklog backlog) {
  is_streamed_ = false;
  events(backlog.pop());
  return reply_object();
}

std::string BlockFormat::add(const Block& piece) {
  if (piece.text.empty()) return "";
  std::string sent;
  if (!is_block_open_ || blocks_.back().kind != piece.kind) {
    sent = close_if_open();
    blocks_.push_back({piece.kind, "", piece.call_id, piece.call_name});
    is_block_open_ = true;
    if (is_streamed_) sent += open_block();
  }
  blocks_.back().text += piece.text;
  return is_streamed_ ? sent + fill_block(piece.text) : "";
}

std::string BlockFormat::close_if_open() {
  return std::exchange(is_block_open_, false) && is_streamed_ ? close_block() : "";
}

}  // namespace outrider
