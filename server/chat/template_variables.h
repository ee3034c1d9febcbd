#pragma once

#include <string_view>

#include "server/chat/chat_template.h"
#include "server/chat/jinja/value.h"

// What a template is given of a request. All of the client's text is marked as such.

namespace outrider {

// Transformers' way to find the end of the last message in whatever the template makes of it.
inline constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

// `what` names the JSON object in errors.
void add_kwargs(std::string_view json, std::string_view what, jinja::Dict& variables);

void add_request_variables(const Chat& chat, const ChatOptions& options, const ChatFormat& format,
                           jinja::Dict& variables);

}  // namespace outrider
