#pragma once

#include "server/http/api/endpoint.h"

namespace outrider {

ApiCall read_messages_request(JsonField& body, const ServedModel& model);  // /v1/messages
ApiCall count_message_tokens(JsonField& body, const ServedModel& model);   // and /count_tokens

}  // namespace outrider
