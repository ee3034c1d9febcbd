#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/config/setting.h"

namespace outrider {

// One variable of a Config, with the way to read it from a setting and to show it.
struct Field {
  std::string syntax;  // for --help: "N", "cpu|cuda"; empty for a switch
  std::function<void(const Setting&)> read;
  std::function<std::string()> show;
};

// Throws "ORIGIN: KEY must be EXPECTED, not VALUE".
[[noreturn]] void refuse_value(const Setting& setting, std::string_view expected);

// The value without the blanks round it.
std::string trimmed_value(const Setting& setting);

// "8k" is 8,000 and "8K" 8,192, and likewise with m and g.
int64_t read_integer(const Setting& setting, int64_t lowest, int64_t highest);

Field text_field(std::string& target, std::string syntax);
Field identifier_field(std::string& target);  // letters, digits and _, with no digit first
Field model_field(std::string& target);
Field file_field(std::string& target);
Field switch_field(bool& target);
Field index_list_field(std::vector<int>& target);
Field number_field(double& target, std::string syntax, double lowest, double highest);

// `target` gets a JSON object's text. make_config() merges those of several settings.
Field object_field(std::string& target);

// Its value appears in no message.
inline constexpr std::string_view kSecretSyntax = "SECRET";
Field secret_field(std::string& target);

template <class T>
Field integer_field(T& target, int64_t lowest, int64_t highest) {
  return {"N", [=, &target](const Setting& s) { target = read_integer(s, lowest, highest); },
          [&target] { return std::to_string(target); }};
}

// "auto" leaves it empty.
template <class T>
Field integer_field(std::optional<T>& target, int64_t lowest, int64_t highest) {
  const auto read = [=, &target](const Setting& setting) {
    if (trimmed_value(setting) != "auto") target = read_integer(setting, lowest, highest);
  };
  return {"N", read, [&target] { return target ? std::to_string(*target) : "auto"; }};
}

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

template <class T>
std::string name_in(const Choices<T>& choices, const T& value) {
  return std::ranges::find(choices, value, &std::pair<std::string, T>::second)->first;
}

template <class T>
Field choice_field(T& target, const Choices<T>& choices) {
  std::string syntax;
  for (const auto& choice : choices) syntax += (syntax.empty() ? "" : "|") + choice.first;
  const auto read = [=, &target](const Setting& setting) {
    const auto found =
        std::ranges::find(choices, trimmed_value(setting), &std::pair<std::string, T>::first);
    if (found == choices.end()) refuse_value(setting, "one of " + syntax);
    target = found->second;
  };
  return {syntax, read, [choices, &target] { return name_in(choices, target); }};
}

// What a switch makes of it. Absent if it says neither true nor false.
std::optional<bool> truth_of(const Setting& setting);

}  // namespace outrider
