#include "server/http/api/errors.h"

#include "server/request/open_request.h"

namespace outrider {
namespace {

// The request path and the engine begin a message with the field at fault.
std::string field_at_start(std::string_view message) {
  const std::string_view word = message.substr(0, message.find_first_of(" :"));
  const bool is_field = word.find_first_of("_[") != word.npos || word == "n" || word == "prompt" ||
                        word == "messages" || word == "tools" || word == "tokens" ||
                        word == "temperature" || word == "stop" || word == "logprobs" ||
                        word == "prediction";
  return std::string(is_field ? word : "");
}

int http_status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument: return 400;
    case ErrorCode::kResourceExhausted: return 429;
    case ErrorCode::kUnavailable: return 503;
    case ErrorCode::kInternal: break;
  }
  return 500;
}

}  // namespace

ApiError as_api_error(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const ApiError*>(&exception)) return *error;
  const RequestError error = as_error(exception);
  ApiErrorDetails details{.param = error.param(), .code = error.reason()};
  if (details.param.empty() && error.code() == ErrorCode::kInvalidArgument) {
    details.param = field_at_start(error.what());
  }
  return {http_status_of(error.code()), error.what(), std::move(details)};
}

void require_model(const std::string& asked, const std::string& served) {
  if (asked == served) return;
  throw ApiError(
      404, concat("there is no model ", quote_excerpt(asked), "; this server has \"", served, '"'),
      {.param = "model", .code = "model_not_found"});
}

}  // namespace outrider
