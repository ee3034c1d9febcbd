#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "server/chat/chat_template.h"

namespace outrider {

// Nothing, if the template refuses.
using ProbeRenderer = std::function<std::optional<std::string>(const Chat&, const ChatOptions&)>;

// Learns what a template does by rendering short conversations. Its format of calls is the record
// that parses a rendered call back, or else the one whose cue is in its `source`.
ChatFormat probe_format(const ProbeRenderer& render, std::string_view source,
                        const ChatSettings& settings);

}  // namespace outrider
