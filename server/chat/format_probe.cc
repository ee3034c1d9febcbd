#include "server/chat/format_probe.h"

#include <algorithm>
#include <utility>

#include "server/chat/template_variables.h"
#include "server/reply/reply_parser.h"

namespace outrider {
namespace {

constexpr const char* kProbeQuestion = "probe_question";
constexpr const char* kProbeTool = "probe_tool";
constexpr const char* kProbeArguments = R"({"key":"probe_value"})";
constexpr const char* kProbeId = "probe0001";

bool shows(const std::optional<std::string>& text, std::string_view part) {
  return text && text->find(part) != text->npos;
}

// Every record for "auto", and none for "none".
template <class Format>
std::vector<const Format*> formats_named(std::span<const Format> formats, std::string_view key,
                                         const std::string& name) {
  std::vector<const Format*> named;
  std::string known = "auto, none";
  for (const Format& format : formats) {
    if (name == "auto" || std::ranges::count(format.names, name) > 0) {
      named.push_back(&format);
    }
    for (const std::string_view other : format.names) {
      if (known.find(other) == known.npos) known += concat(", ", other);
    }
  }
  require(!named.empty() || name == "none", key, " must be one of ", known, ", not ", name);
  return named;
}

// Harmony shapes every message, so its parsers go with its template and with no other.
template <class Format>
std::vector<const Format*> candidates_among(std::span<const Format> formats, std::string_view key,
                                            const std::string& name, bool is_harmony) {
  std::vector<const Format*> named = formats_named(formats, key, name);
  std::erase_if(named, [&](const Format* format) { return format->is_harmony() != is_harmony; });
  require(!named.empty() || name == "none", key, " is ", name, ", but the chat template is ",
          is_harmony ? "" : "not ", "in Harmony, the format of gpt-oss");
  return named;
}

// `turn` is the rendering from the user's question on. Where the call starts in it is not known.
bool parses_back(const ToolFormat& format, std::string_view turn,
                 const std::vector<ParsedTool>& tools) {
  const size_t start = turn.find(format.open.empty() ? "{" : format.open);
  if (start == turn.npos) return false;
  // Without a marker, the call must begin the turn, and have this format's key.
  if (format.open.empty() && turn.find(concat('"', format.arguments_key, '"')) == turn.npos) {
    return false;
  }
  const auto parser = ReplyParser::make({.is_harmony = format.is_harmony(),
                                         .calls = &format,
                                         .tools = std::make_shared<std::vector<ParsedTool>>(tools)},
                                        nullptr);
  ReplyContent content;
  parser->push(turn.substr(start), content);
  return !content.tool_calls.empty() && content.tool_calls[0].name == kProbeTool &&
         content.tool_calls[0].arguments == kProbeArguments;
}

// Gemma 4's templates write a turn's text behind the results of its calls, and then end the turn,
// which leaves the model no place to answer. The newer ones are right if text and call come apart.
// `chat` is a question, a call and its result.
bool misplaces_text(const ProbeRenderer& render, Chat chat, const ChatOptions& options,
                    const ToolFormat& format) {
  chat[1].content = "probe_text";
  const std::string together = render(chat, options).value_or("");
  const size_t text = together.rfind("probe_text");
  // Llama 3's templates leave the text out, and would make two turns of two messages.
  if (text == together.npos || text <= together.rfind("probe_result")) return false;
  chat.insert(chat.begin() + 1, {"assistant", std::exchange(chat[1].content, {})});
  return shows(render(chat, options), concat("probe_text", format.open));
}

void probe_tools(const ProbeRenderer& render, std::string_view source, const std::string& setting,
                 ChatFormat& found) {
  const JsonTree key = JsonObject{{"type", "string"}, {"description", "A key."}};
  const std::vector<ParsedTool> tools = {
      {.name = kProbeTool,
       .description = "A tool.",
       .parameters = JsonObject{{"type", "object"},
                                {"properties", JsonObject{{"key", key}}},
                                {"required", JsonList{"key"}}}}};
  Chat chat = {{.role = "user", .content = kProbeQuestion}};
  found.lists_tools = shows(render(chat, {.tools = tools}), kProbeTool);
  const ParsedTool undescribed{.name = kProbeTool, .parameters = tools[0].parameters};
  found.needs_descriptions = found.lists_tools && !render(chat, {.tools = {&undescribed, 1}});
  chat.push_back({.role = "assistant", .tool_calls = {{kProbeId, kProbeTool, kProbeArguments}}});
  chat.push_back({.role = "tool", .content = "probe_result", .tool_call_id = kProbeId});
  const std::optional<std::string> history = render(chat, {.tools = tools});
  found.renders_calls = shows(history, "probe_value");
  found.renders_results = found.lists_tools && shows(history, "probe_result");

  const auto candidates =
      candidates_among(tool_formats(), "tool_call_parser", setting, found.is_harmony);
  const std::string whole = history.value_or("");
  const std::string turn = whole.substr(std::min(whole.rfind(kProbeQuestion), whole.size()));
  const auto match = std::ranges::find_if(candidates, [&](const ToolFormat* format) {
    if (found.renders_calls) return parses_back(*format, turn, tools);
    return !format->template_cue.empty() && source.find(format->template_cue) != source.npos;
  });
  // A template that knows nothing of tools gets the most common format, explained in the prompt.
  const bool may_choose = setting != "auto" || !(found.lists_tools || found.renders_calls);
  if (match != candidates.end()) {
    found.tools = *match;
    found.misplaces_text =
        found.renders_calls && misplaces_text(render, chat, {.tools = tools}, **match);
  } else if (may_choose && !candidates.empty() && !found.is_harmony) {
    found.tools = candidates.front();
  }
}

const ReasoningFormat* find_reasoning(std::string_view source, const std::string& setting,
                                      bool is_harmony) {
  const auto candidates =
      candidates_among(reasoning_formats(), "reasoning_parser", setting, is_harmony);
  if (candidates.size() == 1) return candidates.front();
  const auto match = std::ranges::find_if(candidates, [&](const ReasoningFormat* format) {
    return source.find(format->open) != source.npos || source.find(format->close) != source.npos;
  });
  return match != candidates.end() ? *match : nullptr;
}

}  // namespace

void validate(const ChatSettings& settings) {
  formats_named(tool_formats(), "tool_call_parser", settings.tool_call_parser);
  formats_named(reasoning_formats(), "reasoning_parser", settings.reasoning_parser);
  jinja::Dict variables;
  add_kwargs(settings.default_chat_template_kwargs, "default_chat_template_kwargs", variables);
}

std::string describe(const ChatFormat& format) {
  const bool explains_tools = format.tools != nullptr && !format.lists_tools;
  return concat(
      "format of tool calls: ", format.tools != nullptr ? format.tools->names[0] : "none",
      explains_tools ? " (the chat template has no tools, so the server describes them)" : "",
      "; of reasoning: ", format.reasoning != nullptr ? format.reasoning->names[0] : "none");
}

ChatFormat probe_format(const ProbeRenderer& render, std::string_view source,
                        const ChatSettings& settings) {
  const ChatMessage question{.role = "user", .content = kProbeQuestion};
  ChatFormat found;
  found.is_harmony =
      source.find(harmony::kChannel) != source.npos &&
      render({question}, {}).value_or("").ends_with(concat(harmony::kStart, harmony::kAssistant));
  found.reasoning = find_reasoning(source, settings.reasoning_parser, found.is_harmony);
  probe_tools(render, source, settings.tool_call_parser, found);
  const Chat late = {question, {"assistant", "An answer."}, {"system", "probe_note"}, question};
  found.takes_late_system_message = shows(render(late, {}), "probe_note");
  if (source.find("reasoning_effort") == source.npos) return found;
  for (const std::string_view effort : kReasoningEfforts) {
    const bool is_unknown = found.is_harmony && std::ranges::count(harmony::kEfforts, effort) == 0;
    if (is_unknown || !render({question}, {.reasoning_effort = effort}))
      found.refused_efforts.emplace_back(effort);
  }
  return found;
}

}  // namespace outrider
