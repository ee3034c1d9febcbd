#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace outrider {

// Parses a file that holds one JSON object. A syntax error names the path, line and column.
nlohmann::json read_json_object(const std::filesystem::path& path);
// The same, but a file that is missing counts as an empty object.
nlohmann::json read_optional_json_object(const std::filesystem::path& path);

// The words of a parser's exception, without its code and without the text that it quotes, which
// may be a secret.
std::string syntax_problem(const std::exception& error);

}  // namespace outrider
