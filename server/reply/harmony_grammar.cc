#include "server/reply/harmony_grammar.h"

#include "core/error.h"
#include "server/reply/harmony.h"
#include "server/reply/tag_formats.h"

namespace outrider {
namespace {

// Markers that the grammar never names are barred anyway.
JsonTree message_text() {
  using namespace harmony;
  return JsonObject{{"type", "any_text"},
                    {"excludes", JsonList{kStart, kChannel, kConstrain, kMessage, kEnd}}};
}

JsonTree optional_message(std::string_view channel) {
  using namespace harmony;
  return optional_format(sequence_format({literal_format(concat(kChannel, channel, kMessage)),
                                          message_text(), literal_format(kNextMessage)}));
}

// The end of a header, in each way that templates and models write it.
JsonTree content_type() {
  using namespace harmony;
  return any_format_of({literal_format(kMessage), literal_format(concat(" json", kMessage)),
                        literal_format(concat(kConstrain, "json", kMessage)),
                        literal_format(concat(' ', kConstrain, "json", kMessage))});
}

JsonTree call_message(const ParsedTool& tool) {
  using namespace harmony;
  const std::string recipient = concat(' ', kTo, kFunctions, tool.name);
  JsonList headers;
  for (const std::string_view channel : {kCommentary, kAnalysis}) {
    headers.push_back(literal_format(concat(kChannel, channel, recipient)));
    headers.push_back(literal_format(concat(recipient, kChannel, channel)));
  }
  return sequence_format(
      {any_format_of(std::move(headers)), content_type(), schema_format(tool.parameters)});
}

}  // namespace

JsonTree harmony_reply(const HarmonyRules& rules) {
  using namespace harmony;
  JsonList messages;
  if (rules.may_reason) messages.push_back(optional_message(kAnalysis));
  // Text before a call would be a part of the answer.
  if (!rules.must_call && rules.answer == nullptr)
    messages.push_back(optional_message(kCommentary));
  JsonList last;
  for (const ParsedTool& tool : rules.tools) last.push_back(call_message(tool));
  if (!rules.must_call) {
    last.push_back(sequence_format({literal_format(concat(kChannel, kFinal)), content_type(),
                                    rules.answer != nullptr ? *rules.answer : message_text()}));
  }
  messages.push_back(any_format_of(std::move(last)));
  return sequence_format(std::move(messages));
}

}  // namespace outrider
