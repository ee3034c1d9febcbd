#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "server/reply/harmony.h"

// How models mark tool calls and reasoning. One record drives the parser of replies, the grammar
// that enforces a call, and the text of a call in a history whose template cannot write it.

namespace outrider {

enum class CallPayload : uint8_t {
  kJsonObject,    // {"name": N, "arguments": {K: V}}
  kJsonList,      // a list of those
  kNameThenJson,  // N, name_end, {K: V}
  kXml,           // <function=N> <parameter=K> V </parameter> </function>
  kGemma,         // call:N{K:V}, with bare keys, and strings between two kGemmaQuote
  kHarmony,       // a message to functions.N (harmony.h)
};

struct ToolFormat {
  std::array<std::string_view, 2> names;  // as vLLM's --tool-call-parser has them
  CallPayload payload = CallPayload::kJsonObject;
  std::string_view open;        // as the template writes it; may be empty
  std::string_view other_open;  // models write this too
  std::string_view close;
  std::string_view padding;    // inside `open` and `close`
  std::string_view separator;  // between two calls
  std::string_view arguments_key = "arguments";
  std::string_view name_end;
  std::string_view id_start;      // may follow the name; the model's own id is dropped
  bool may_lack_open = false;     // at the start of the answer, if it names one of the tools
  bool has_single_call = false;   // the template renders only one call of a turn
  bool has_short_ids = false;     // the template wants nine letters or digits
  std::string_view template_cue;  // tells the format of a template that renders no calls

  bool is_harmony() const { return payload == CallPayload::kHarmony; }
};

struct ReasoningFormat {
  std::array<std::string_view, 2> names;  // as vLLM's --reasoning-parser has them
  std::string_view open;
  std::string_view close;
  std::string_view label;  // follows `open`, and names a channel

  // Gemma's reasoning is a channel: it may open anywhere in a reply, and a tool call ends it too.
  bool is_channel() const { return !label.empty(); }
  bool is_harmony() const { return open == harmony::kChannel; }
};

// The first of each is the most common. Several records may share a name.
std::span<const ToolFormat> tool_formats();
std::span<const ReasoningFormat> reasoning_formats();

}  // namespace outrider
