#include "core/json_file.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace outrider {

std::string read_text_file(const std::filesystem::path& path) {
  std::error_code ignored;
  require(!std::filesystem::is_directory(path, ignored), path.string(), " is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read ", path.string(), ": ", std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string text = std::move(bytes).str();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  try {
    nlohmann::json value = nlohmann::json::parse(read_text_file(path));
    require(value.is_object(), path.string(), " does not hold a JSON object");
    return value;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.KIND] words"
    fail(ErrorCode::kInvalidArgument, path.string(), ": ", message.substr(message.find(' ') + 1));
  }
}

}  // namespace outrider
