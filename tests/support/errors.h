#pragma once

#include <string>

#include "core/error.h"

namespace outrider {

// The message of the Error that `body` throws, for EXPECT_THAT(error_of(...), HasSubstr(...)).
template <class Body>
std::string error_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

}  // namespace outrider
