#include "server/http/openai/errors.h"

#include "server/request/open_request.h"

namespace outrider {
namespace {

constexpr size_t kExcerptBytes = 128;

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
  return {http_status_of(as_error(exception).code()), exception.what()};
}

void require_model(const std::string& asked, const std::string& served) {
  if (asked == served) return;
  throw ApiError(
      404, concat("there is no model ", quote_excerpt(asked), "; this server has \"", served, '"'),
      {.param = "model", .code = "model_not_found"});
}

std::string excerpt(std::string_view text) {
  return concat(text.substr(0, kExcerptBytes), text.size() > kExcerptBytes ? "..." : "");
}

std::string quote_excerpt(std::string_view text) { return concat('"', excerpt(text), '"'); }

}  // namespace outrider
