#pragma once

#include "server/http/api/endpoint.h"

namespace outrider {

// /v1/responses. Nothing is stored, so each request carries its whole conversation.
ApiCall read_response_request(JsonField& body, const ServedModel& model);

}  // namespace outrider
