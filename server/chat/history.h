#pragma once

#include <optional>

#include "server/chat/chat_template.h"

namespace outrider {

// The chat, rearranged so that the template neither drops nor misplaces any of it. Nothing, if this
// template takes every chat as it is.
std::optional<Chat> rearranged(const Chat& chat, const ChatOptions& options,
                               const ChatFormat& format);

}  // namespace outrider
