#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/config/setting.h"

namespace outrider {

// Reads the words after `serve` or `check`, in our forms and in vLLM's. Wherever they stand, the
// settings of a --config file come first and dotted flags last, so that each overrides the former.
std::vector<Setting> read_launch_line(std::span<const std::string> words);

// The flags, for --help.
std::string describe_launch_flags();

}  // namespace outrider
