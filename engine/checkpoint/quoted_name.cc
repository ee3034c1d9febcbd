#include "engine/checkpoint/quoted_name.h"

#include <nlohmann/json.hpp>

namespace outrider {

std::string quoted_name(const std::string& name) {
  return json(name).dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace);
}

}  // namespace outrider
