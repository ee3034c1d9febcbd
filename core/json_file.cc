#include "core/json_file.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"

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

nlohmann::json read_json_object(const std::filesystem::path& path) {
  try {
    nlohmann::json value = nlohmann::json::parse(quote_non_finite_numbers(read_text_file(path)));
    require(value.is_object(), path.string(), " does not hold a JSON object");
    return value;
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kInvalidArgument, path.string(), ": ", syntax_problem(error));
  }
}

nlohmann::json read_optional_json_object(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read_json_object(path) : nlohmann::json::object();
}

std::string syntax_problem(const std::exception& error) {
  std::string_view message = error.what();  // "[json.exception.KIND] words"
  message.remove_prefix(message.find(' ') + 1);
  const size_t quotation = std::min(message.find("; last read"), message.find(" parsing '"));
  return std::string(message.substr(0, quotation));
}

}  // namespace outrider
