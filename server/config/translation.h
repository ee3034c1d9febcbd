#pragma once

#include <string>
#include <vector>

#include "server/config/setting.h"

namespace outrider {

struct Translation {
  std::vector<Setting> settings;   // with our keys and our spellings alone
  std::vector<std::string> notes;  // on those of vLLM's that have no effect here
};

// Throws for the first unknown key, or else for all the unsupported ones together.
Translation translate(const std::vector<Setting>& settings);

}  // namespace outrider
