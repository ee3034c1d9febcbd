#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/config/config.h"
#include "server/config/field.h"

namespace outrider {

inline constexpr std::string_view kSpeculativeConfig = "speculative_config";

struct Key {
  std::string name;
  Field field;
  std::string help;
};

// The table that drives the file, the flags, --help and the log. Its fields refer into `config`.
std::vector<Key> keys_of(Config& config);

}  // namespace outrider
