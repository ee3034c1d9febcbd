#pragma once

#include <filesystem>
#include <string>

namespace outrider {

// A file's UTF-8 text, less a leading byte-order mark. Throws kInvalidArgument with the path and
// the cause, and for anything but UTF-8 with the position.
std::string read_text_file(const std::filesystem::path& path);

// Replaces a leading ~ by the home folder, if HOME names one.
std::filesystem::path expand_home(const std::string& path);

}  // namespace outrider
