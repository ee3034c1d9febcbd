#pragma once

#include <cstddef>

#include "core/error.h"

namespace outrider {

// The tokenizer has given up on a text that passes its caller's limit.
class TooManyTokens : public Error {
 public:
  explicit TooManyTokens(size_t at_least)
      : Error(ErrorCode::kInvalidArgument, concat("the text has at least ", at_least, " tokens")),
        at_least_(at_least) {}

  size_t at_least() const { return at_least_; }

 private:
  size_t at_least_;
};

}  // namespace outrider
