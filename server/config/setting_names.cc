#include "server/config/setting_names.h"

#include "server/config/keys.h"

namespace outrider {

SettingNames::SettingNames() {
  for (const VllmFlag& flag : vllm_flags()) flags_.emplace(flag.name, flag);
  Config config;
  for (const Key& key : keys_of(config)) {
    VllmFlag& flag = flags_[key.name];
    // A secret takes every word that follows, lest a stray one be shown as the model's name.
    const bool is_list = flag.arity == Arity::kList || key.field.syntax == kSecretSyntax;
    const Arity arity = is_list ? Arity::kList : Arity::kValue;
    flag = {.name = key.name,
            .arity = key.field.syntax.empty() ? Arity::kSwitch : arity,
            .key = key.name};
  }
}

std::optional<Meaning> SettingNames::find(const std::string& name) const {
  const std::string key = key_of(name);
  if (const auto whole = flags_.find(key); whole != flags_.end()) return Meaning{whole->second};
  if (std::optional<Meaning> negated = find_negated(key)) return negated;
  for (size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1)) {
    const auto object = flags_.find(key.substr(0, dot));
    if (object != flags_.end() && object->first != kSpeculativeConfig) {
      return Meaning{.flag = object->second, .member = name.substr(dot + 1)};
    }
  }
  return std::nullopt;
}

std::optional<Meaning> SettingNames::find_negated(const std::string& key) const {
  struct Prefix {
    std::string_view written;
    std::string_view known;
    bool negates;
  };
  for (const Prefix& prefix : {Prefix{"no_", "", true},
                               {"disable_", "enable_", true},
                               {"enable_", "disable_", true},
                               {"no_disable_", "enable_", false},
                               {"no_enable_", "disable_", false}}) {
    if (!key.starts_with(prefix.written)) continue;
    const auto found = flags_.find(std::string(prefix.known) + key.substr(prefix.written.size()));
    if (found != flags_.end() && found->second.arity == Arity::kSwitch) {
      return Meaning{.flag = found->second, .is_negated = prefix.negates};
    }
  }
  return std::nullopt;
}

std::vector<std::string> SettingNames::names() const {
  std::vector<std::string> names;
  for (const auto& entry : flags_) names.push_back(entry.first);
  return names;
}

}  // namespace outrider
