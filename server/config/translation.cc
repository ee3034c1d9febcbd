#include "server/config/translation.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/config/keys.h"
#include "server/config/setting_names.h"
#include "server/config/suggest.h"

namespace outrider {
namespace {

// `--object.a.b 1` means `--object '{"a": {"b": 1}}'`. What is no JSON is a string.
void wrap_member(Setting& setting, std::string member) {
  using nlohmann::ordered_json;
  const std::string text = setting.value.value_or("null");
  ordered_json value = ordered_json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (value.is_discarded()) value = text;
  for (size_t dot = 0; dot != std::string::npos; member.resize(std::min(dot, member.size()))) {
    dot = member.rfind('.');
    value = ordered_json::object({{member.substr(dot + 1), std::move(value)}});
  }
  setting.value = value.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
  setting.is_string = false;
}

void negate(Setting& setting) {
  const std::optional<bool> truth = truth_of(setting);
  if (setting.value && !truth) refuse_value(setting, "true or false");
  if (truth) setting.value = *truth ? "false" : "true";
}

void respell(Setting& setting) {
  if (!setting.value) return;
  const std::string written = trimmed_value(setting);
  const std::string_view ours = respell_value(setting.key, written);
  if (ours != written) setting.value = ours;
  if (setting.key == "speculative_config.model" && (written == "ngram" || written == "[ngram]")) {
    setting.key = "speculative_config.method";
    setting.value = "ngram";
  }
}

bool asks_nothing(const VllmFlag& flag, const Setting& setting, const std::vector<Setting>& ours) {
  const std::string value = trimmed_value(setting);
  if (!setting.value || value == "{}" || value == "None") return true;
  if (flag.arity == Arity::kSwitch) return truth_of(setting) == false;
  return std::ranges::any_of(flag.harmless_values, [&](const std::string& harmless) {
    if (!harmless.starts_with('@')) return value == harmless;
    const auto last = std::find_if(ours.rbegin(), ours.rend(), [&](const Setting& other) {
      return other.key == harmless.substr(1);
    });
    return last != ours.rend() && last->value == value;
  });
}

// "--enable-lora", or "vllm.yaml:3: enable_lora". Never the value, which may be a secret.
std::string place_of(const Setting& setting) {
  if (!setting.origin.starts_with('-')) return concat(setting.origin, ": ", setting.key);
  return flag_of(setting.key);
}

}  // namespace

Translation translate(const std::vector<Setting>& settings) {
  const SettingNames names;
  Translation result;
  std::map<std::string, std::pair<VllmFlag, Setting>> foreign;  // the last of each name
  for (Setting setting : settings) {
    if (holds_further_keys(key_of(setting.key))) {
      setting.key = key_of(setting.key);
      if (setting.key == kSpeculativeConfig) result.settings.push_back(setting);
      if (setting.value && (setting.is_string || setting.value != "{}")) {
        refuse_value(setting, "an object");
      }
      continue;
    }
    const std::optional<Meaning> meaning = names.find(setting.key);
    if (!meaning) {
      fail(ErrorCode::kInvalidArgument, setting.origin, ": unknown key \"", setting.key, '"',
           suggestion(key_of(setting.key), names.names()));
    }
    if (meaning->is_negated) negate(setting);
    require(!meaning->member.ends_with('+') || meaning->flag.support != Support::kHonoured,
            setting.origin, ": give the whole list, as JSON");
    if (!meaning->member.empty()) wrap_member(setting, meaning->member);
    if (meaning->flag.support == Support::kHonoured) {
      setting.key = meaning->flag.key;
      respell(setting);
      result.settings.push_back(std::move(setting));
    } else {
      foreign[meaning->flag.name] = {meaning->flag, std::move(setting)};
    }
  }

  std::string refusals;
  for (const auto& [name, entry] : foreign) {
    const auto& [flag, setting] = entry;
    if (flag.support == Support::kWithoutEffect) {
      result.notes.push_back(concat(place_of(setting), " has no effect here: ", flag.advice));
    } else if (!asks_nothing(flag, setting, result.settings)) {
      refusals += concat(refusals.empty() ? "" : "\n", place_of(setting), " is not supported",
                         flag.harmless_values.empty() ? "" : " with this value", ": ", flag.advice);
    }
  }
  require(refusals.empty(), refusals);
  return result;
}

}  // namespace outrider
