#pragma once

#include <string>
#include <string_view>

#include "core/portable.h"
#include "server/text/flat_map.h"

namespace outrider {

// Token ids by spelling.
using Vocabulary = FlatMap<std::string, TokenId, std::string_view>;

}  // namespace outrider
