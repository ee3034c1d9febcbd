#pragma once

#include <string>
#include <vector>

#include "server/http/openai/body_field.h"
#include "server/request/generation.h"

// The fields of a request that hold its text.

namespace outrider {

// A string or a list of token ids, or a list of either.
std::vector<Prompt> read_text_prompts(const BodyField& prompt);

Chat read_messages(const BodyField& messages);

// {"type": "content", "content": ...}
std::string read_prediction(BodyField prediction);

}  // namespace outrider
