#include "server/config/field.h"

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/ascii.h"
#include "core/error.h"
#include "core/files.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

std::string trim(const std::string& text, std::string_view blanks = " \t") {
  const size_t begin = text.find_first_not_of(blanks);
  if (begin == std::string::npos) return "";
  return text.substr(begin, text.find_last_not_of(blanks) + 1 - begin);
}

std::string text_of(const Setting& setting) { return setting.value.value_or("null"); }

template <class T>
std::optional<T> parse(const std::string& written) {
  const std::string text = trim(written);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::string read_text(const Setting& setting) {
  std::string text = trimmed_value(setting);
  if (!setting.is_string || text.empty()) refuse_value(setting, "a string that is not empty");
  return text;
}

bool read_switch(const Setting& setting) {
  if (const std::optional<bool> truth = truth_of(setting)) return *truth;
  refuse_value(setting, "true or false");
}

std::optional<int64_t> parse_with_suffix(const std::string& text) {
  constexpr std::string_view kSuffixes = "kmgKMG";
  constexpr std::array<double, 6> kFactors = {1e3, 1e6, 1e9, 0x1p10, 0x1p20, 0x1p30};
  const size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  if (suffix == std::string_view::npos) return parse<int64_t>(text);
  const double number =
      parse<double>(text.substr(0, text.size() - 1)).value_or(NAN) * kFactors.at(suffix);
  return std::abs(number) < 0x1p62 ? std::optional(std::llround(number)) : std::nullopt;
}

// What can only be a path must exist. Anything else that is no folder is left to the hub.
std::string read_model(const Setting& setting) {
  std::string written = read_text(setting);
  const fs::path folder = setting.folder / expand_home(written);
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) return fs::weakly_canonical(folder, ignored);
  require(written.find_first_of("./~") != 0, setting.origin, ": ", setting.key, ": ",
          folder.lexically_normal().string(), " is not a folder");
  return written;
}

// A template, or a PEM key as it is or in base64, which no message may repeat.
bool is_file_content(const std::string& text) {
  return std::ranges::any_of(
      std::array{"\n", "{{", "{%", "-----BEGIN", "LS0tLS1CRUdJT"},
      [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

std::vector<int> read_index_list(const Setting& setting) {
  std::vector<int> indices;
  if (setting.value == "auto") return indices;
  std::istringstream items(trim(text_of(setting), "[] "));
  for (std::string item; std::getline(items, item, ',');) {
    const std::optional<int> index = parse<int>(trim(item, "\" "));
    if (!index || *index < 0) refuse_value(setting, "a list of indices, such as [0, 1]");
    indices.push_back(*index);
  }
  return indices;
}

}  // namespace

void refuse_value(const Setting& setting, std::string_view expected) {
  const char* quote = setting.is_string ? "\"" : "";
  fail(ErrorCode::kInvalidArgument, setting.origin, ": ", setting.key, " must be ", expected,
       ", not ", quote, text_of(setting), quote);
}

std::string trimmed_value(const Setting& setting) { return trim(text_of(setting)); }

int64_t read_integer(const Setting& setting, int64_t lowest, int64_t highest) {
  std::string text = text_of(setting);
  // JSON's 4096.0 is a whole number, but a quoted "4.000" may mean four thousand.
  if (!setting.is_string && text.ends_with(".0")) text.resize(text.size() - 2);
  const std::optional<int64_t> number = parse_with_suffix(trim(text));
  if (!number || *number < lowest || *number > highest) {
    refuse_value(setting, concat("a whole number from ", lowest, " to ", highest));
  }
  return *number;
}

Field text_field(std::string& target, std::string syntax) {
  return {std::move(syntax), [&target](const Setting& setting) { target = read_text(setting); },
          [&target] { return target; }};
}

Field identifier_field(std::string& target) {
  const auto read = [&target](const Setting& setting) {
    target = read_text(setting);
    const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (!std::ranges::all_of(target, fits) || std::isdigit(static_cast<uint8_t>(target[0])) != 0) {
      refuse_value(setting, "letters, digits and _, with no digit first");
    }
  };
  return {"NAME", read, [&target] { return target; }};
}

Field model_field(std::string& target) {
  return {"FOLDER|NAME", [&target](const Setting& setting) { target = read_model(setting); },
          [&target] { return target; }};
}

Field file_field(std::string& target) {
  const auto read = [&target](const Setting& setting) {
    require(!is_file_content(text_of(setting)), setting.origin, ": ", setting.key,
            " must be the path of a file, not what the file holds");
    target = (setting.folder / expand_home(read_text(setting))).lexically_normal();
    std::error_code ignored;
    require(fs::is_regular_file(target, ignored), setting.origin, ": ", setting.key, ": ", target,
            " is not a file");
  };
  return {"FILE", read, [&target] { return target; }};
}

Field switch_field(bool& target) {
  return {"", [&target](const Setting& setting) { target = read_switch(setting); },
          [&target] { return std::string(target ? "true" : "false"); }};
}

Field index_list_field(std::vector<int>& target) {
  const auto show = [&target] {
    std::string text;
    for (const int index : target) text += concat(text.empty() ? "" : ",", index);
    return text.empty() ? "auto" : text;
  };
  return {"N,N,...", [&target](const Setting& setting) { target = read_index_list(setting); },
          show};
}

Field number_field(double& target, std::string syntax, double lowest, double highest) {
  const auto read = [=, &target](const Setting& setting) {
    const double number = parse<double>(text_of(setting)).value_or(NAN);
    if (!(number >= lowest && number <= highest)) {
      refuse_value(setting, concat("a number from ", lowest, " to ", highest));
    }
    target = number;
  };
  return {std::move(syntax), read, [&target] { return concat(target); }};
}

std::optional<bool> truth_of(const Setting& setting) {
  const std::string text = to_lower_ascii(trimmed_value(setting));
  return text == "true" || text == "false" ? std::optional(text == "true") : std::nullopt;
}

Field object_field(std::string& target) {
  const auto read = [&target](const Setting& setting) {
    const auto object = nlohmann::ordered_json::parse(text_of(setting), nullptr, false);
    if (!object.is_object()) refuse_value(setting, "a JSON object");
    target = object.empty() ? "" : object.dump();
  };
  return {"JSON", read, [&target] { return target; }};
}

Field secret_field(std::string& target) {
  const auto read = [&target](const Setting& setting) {
    target = trimmed_value(setting);
    require(setting.is_string && !target.empty() && is_plain_ascii(target), setting.origin, ": ",
            setting.key,
            " must be a string of printable ASCII characters without spaces; a key is one word");
  };
  return {std::string(kSecretSyntax), read,
          [&target] { return std::string(target.empty() ? "" : "(hidden)"); }};
}

}  // namespace outrider
