#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "server/http/openai/errors.h"
#include "server/http/transport/handler.h"

namespace outrider {

inline constexpr const char* kLastEvent = "data: [DONE]\n\n";

HttpPart make_response(const std::string& content_type, std::string body);
HttpPart json_response(const nlohmann::json& body);
HttpPart error_response(const ApiError& error);

// Server-sent events, and the first part of a response that streams them.
std::string json_event(const nlohmann::json& data);
std::string error_event(const ApiError& error);
HttpPart event_stream();

}  // namespace outrider
