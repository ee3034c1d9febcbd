#include "core/files.h"

#include <utf8proc.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace outrider {
namespace {

// No text holds the character 0.
void require_text(std::string_view text, const std::filesystem::path& path) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  int64_t line = 1;
  for (utf8proc_ssize_t offset = 0; offset < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const auto length = utf8proc_iterate(bytes + offset, std::ssize(text) - offset, &character);
    if (length < 0 || character == 0) {
      fail(ErrorCode::kInvalidArgument, path.string(), ':', line, ": not UTF-8 text at byte ",
           offset, "; save it as UTF-8");
    }
    line += character == '\n';
    offset += length;
  }
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::error_code ignored;
  require(!std::filesystem::is_directory(path, ignored), path.string(), " is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read ", path.string(), ": ", std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string text = std::move(bytes).str();
  require_text(text, path);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::filesystem::path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0' || (path != "~" && !path.starts_with("~/"))) return path;
  return home + path.substr(1);
}

}  // namespace outrider
