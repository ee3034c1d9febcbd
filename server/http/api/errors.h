#pragma once

#include <stdexcept>
#include <string>

namespace outrider {

struct ApiErrorDetails {
  std::string param;  // the request's field at fault
  std::string code;
};

// A refusal or failure, with what an API's error object tells of it.
class ApiError : public std::runtime_error {
 public:
  ApiError(int status, const std::string& message, ApiErrorDetails details = {})
      : std::runtime_error(message), status_(status), details_(std::move(details)) {}

  int status() const { return status_; }
  const ApiErrorDetails& details() const { return details_; }

 private:
  int status_;
  ApiErrorDetails details_;
};

// An ApiError as it is, and an Error by its code.
ApiError as_api_error(const std::exception& exception);

// Throws model_not_found unless the names are equal.
void require_model(const std::string& asked, const std::string& served);

}  // namespace outrider
