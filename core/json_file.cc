#include "core/json_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace outrider {
namespace {

// Python writes these for numbers that JSON lacks. As strings they do no harm in a key that nobody
// reads, and are refused by name where a number is needed.
std::string quote_non_finite_numbers(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string result;
  for (bool in_string = false; !text.empty();) {
    const auto* word = in_string ? kWords.end() : std::ranges::find_if(kWords, [&](auto candidate) {
      return text.starts_with(candidate);
    });
    const bool is_word = word != kWords.end();
    const std::string_view next = is_word ? *word : text.substr(0, text.front() == '\\' ? 2 : 1);
    result += is_word ? concat('"', next, '"') : std::string(next);
    in_string ^= next == "\"";
    text.remove_prefix(next.size());
  }
  return result;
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
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  try {
    nlohmann::json value = nlohmann::json::parse(quote_non_finite_numbers(read_text_file(path)));
    require(value.is_object(), path.string(), " does not hold a JSON object");
    return value;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.KIND] words"
    fail(ErrorCode::kInvalidArgument, path.string(), ": ", message.substr(message.find(' ') + 1));
  }
}

}  // namespace outrider
