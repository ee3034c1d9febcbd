#pragma once

#include <string>
#include <string_view>

#include "core/error.h"

namespace outrider {

// Runs `body`, and makes its errors say which model they are about.
template <class Body>
auto naming_model(std::string_view key, const std::string& folder, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const bool names_folder = message.find(folder) != std::string_view::npos;
    fail(error.code(), key, ": ", names_folder ? "" : folder + ": ", message);
  }
}

}  // namespace outrider
