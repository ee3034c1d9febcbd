#include "server/http/openai/errors.h"

namespace outrider {
namespace {

const char* openai_error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

}  // namespace

JsonTree openai_error(const ApiError& error) {
  const auto or_null = [](const std::string& text) {
    return text.empty() ? JsonTree() : JsonTree(text);
  };
  return JsonObject{{"error", JsonObject{{"message", error.what()},
                                         {"type", openai_error_type(error.status())},
                                         {"param", or_null(error.details().param)},
                                         {"code", or_null(error.details().code)}}}};
}

}  // namespace outrider
