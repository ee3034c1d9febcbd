#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace outrider {

// A file's bytes, less a leading byte-order mark. Throws kInvalidArgument with the path and cause.
std::string read_text_file(const std::filesystem::path& path);

// Parses a file that holds one JSON object. A syntax error names the path, line and column.
nlohmann::json read_json_object(const std::filesystem::path& path);

}  // namespace outrider
