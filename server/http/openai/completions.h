#pragma once

#include "server/http/api/endpoint.h"

namespace outrider {

ApiCall read_text_completion(JsonField& body, const ServedModel& model);  // /v1/completions
ApiCall read_chat_completion(JsonField& body, const ServedModel& model);  // /v1/chat/completions

}  // namespace outrider
