#pragma once

#include <string>
#include <string_view>

namespace outrider {

// The 32 bytes of SHA-256.
std::string digest_of(std::string_view bytes);

}  // namespace outrider
