#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/config/vllm_flags.h"

namespace outrider {

// What a name in a file or a flag means.
struct Meaning {
  VllmFlag flag;            // one of our own keys counts as an honoured flag
  bool is_negated = false;  // by "no_", or by "disable_" for "enable_" and the reverse
  std::string member;       // "a.b", if the name went on into the flag's object
};

// Every name that a setting may have: our keys, and then vLLM's flags.
class SettingNames {
 public:
  SettingNames();

  // `name` is dotted, and may have - for _.
  std::optional<Meaning> find(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  std::optional<Meaning> find_negated(const std::string& key) const;

  std::map<std::string, VllmFlag> flags_;
};

}  // namespace outrider
