#pragma once

#include <initializer_list>
#include <string>

#include "server/http/openai/body_field.h"
#include "server/http/openai/request.h"

// Options of OpenAI and vLLM that this server lacks. Client libraries send many of them unasked,
// with the value that changes nothing, and that value passes.

namespace outrider {

void refuse_unless_neutral(BodyField& object, const std::string& key,
                           std::initializer_list<nlohmann::json> neutral_values);

void refuse_unsupported_options(BodyField& body, CompletionKind kind);

}  // namespace outrider
