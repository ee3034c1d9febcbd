#include "server/chat/history.h"

#include <map>
#include <utility>

namespace outrider {
namespace {

// Merges the leading system messages. A later one that the template cannot take joins the user's
// turn, where it leaves the cached prefix alone.
Chat fold_system_messages(Chat chat, const ChatFormat& format) {
  Chat folded;
  bool follows_folded = false;
  for (ChatMessage& message : chat) {
    if (message.role == "developer") message.role = "system";  // only gRPC lets it through
    const bool is_system = message.role == "system";
    const bool is_leading = folded.empty() || (folded.size() == 1 && folded[0].role == "system");
    const bool is_folded = is_system && !is_leading && !format.takes_late_system_message;
    if (is_folded) message.role = "user";
    if (!folded.empty() && folded.back().role == message.role && (is_system || follows_folded)) {
      folded.back().content += "\n\n" + message.content;
    } else {
      folded.push_back(std::move(message));
    }
    follows_folded = is_folded;
  }
  return folded;
}

// Each call gets a turn of its own, followed by the results that name it. Other results stay last.
Chat split_parallel_calls(Chat chat) {
  Chat split;
  for (auto next = chat.begin(); next != chat.end();) {
    ChatMessage& turn = split.emplace_back(std::move(*next++));
    if (turn.tool_calls.size() <= 1) continue;
    std::vector<ToolCall> calls = std::exchange(turn.tool_calls, {});
    std::multimap<std::string, size_t> unanswered;
    for (size_t i = 0; i < calls.size(); ++i) unanswered.emplace(calls[i].id, i);
    std::vector<Chat> results(calls.size());
    for (; next != chat.end() && next->role == "tool"; ++next) {
      const auto call = unanswered.lower_bound(next->tool_call_id);
      const bool is_named = call != unanswered.end() && call->first == next->tool_call_id;
      results[is_named ? call->second : calls.size() - 1].push_back(std::move(*next));
      if (is_named) unanswered.erase(call);
    }
    for (size_t i = 0; i < calls.size(); ++i) {
      if (i > 0) split.push_back({.role = "assistant"});
      split.back().tool_calls.push_back(std::move(calls[i]));
      for (ChatMessage& result : results[i]) split.push_back(std::move(result));
    }
  }
  return split;
}

// Gives an assistant's text and its calls a message each. Gemma's template joins those into one
// turn, in their order.
Chat split_text_from_calls(Chat chat) {
  Chat split;
  for (ChatMessage& message : chat) {
    ChatMessage& turn = split.emplace_back(std::move(message));
    if (turn.tool_calls.empty() || turn.content.empty()) continue;
    split.push_back({.role = turn.role, .tool_calls = std::exchange(turn.tool_calls, {})});
  }
  return split;
}

}  // namespace

std::optional<Chat> rearranged(const Chat& chat, const ChatOptions& options,
                               const ChatFormat& format) {
  // Harmony's template drops every system message but the first, without a word.
  const bool folds = options.folds_system_messages || format.is_harmony;
  const bool splits_calls = format.tools != nullptr && format.tools->has_single_call;
  if (!folds && !splits_calls && !format.misplaces_text) return std::nullopt;
  Chat result = chat;
  if (folds) result = fold_system_messages(std::move(result), format);
  if (splits_calls) result = split_parallel_calls(std::move(result));
  if (format.misplaces_text) result = split_text_from_calls(std::move(result));
  return result;
}

}  // namespace outrider
