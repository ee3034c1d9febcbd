#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace outrider {

// Whose problem a failure is. The front ends map these to their own status codes.
enum class ErrorCode : uint8_t {
  kInvalidArgument,    // a bad config, checkpoint or request
  kResourceExhausted,  // a full queue, or too little memory
  kUnavailable,        // starting, stopping, or a failed rank
  kInternal,
};

// The one exception type. Its message names the cause in words that a user can act on.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// Checks what a user supplied.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(ErrorCode::kInvalidArgument, parts...);
}

// Checks an invariant of our own, in every build type.
template <class... Parts>
void ensure(bool condition, const Parts&... parts) {
  if (!condition) fail(ErrorCode::kInternal, parts...);
}

}  // namespace outrider
