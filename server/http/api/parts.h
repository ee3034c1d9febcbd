#pragma once

#include <string>

#include "server/http/transport/handler.h"
#include "server/json/tree.h"

namespace outrider {

HttpPart make_response(const std::string& content_type, std::string body);
HttpPart json_response(const JsonTree& body);
HttpPart error_response(int status, const JsonTree& body);

// Server-sent events, and the first part of a response that streams them.
std::string json_event(const JsonTree& data);
std::string typed_event(const JsonTree& data);  // named after the data's "type"
HttpPart event_stream();

}  // namespace outrider
