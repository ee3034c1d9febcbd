#pragma once

#include <filesystem>
#include <vector>

#include "server/config/setting.h"

namespace outrider {

// Reads a config file as vLLM does: each value means what it would after a flag, so relative paths
// start at the working directory.
std::vector<Setting> read_yaml_settings(const std::filesystem::path& path);

}  // namespace outrider
