// No flag library reads this line: vLLM's has short forms of several letters, names with - or _,
// and dotted names that lead into any JSON object.

#include "server/config/launch_line.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/files.h"
#include "server/config/keys.h"
#include "server/config/setting_names.h"
#include "server/config/suggest.h"

namespace outrider {
namespace {

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<uint8_t>(word[1])) == 0;
}

class LaunchLineReader {
 public:
  explicit LaunchLineReader(std::span<const std::string> words) : rest_(words) {}

  std::vector<Setting> run() {
    while (!rest_.empty()) {
      const std::string& word = take();
      if (word == "--") continue;
      is_flag(word) ? read_flag(word) : read_model(word);
    }
    std::vector<Setting> settings = std::move(file_).value_or(std::vector<Setting>());
    settings.insert(settings.end(), plain_.begin(), plain_.end());
    settings.insert(settings.end(), dotted_.begin(), dotted_.end());
    return settings;
  }

 private:
  const std::string& take() {
    const std::string& word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  bool has_value_next() const { return !rest_.empty() && !is_flag(rest_.front()); }

  void read_model(const std::string& word) {
    const bool has_model = std::ranges::count(plain_, "model", &Setting::key) > 0;
    require(!has_model, "unexpected argument ", may_show_words_ ? concat('"', word, "\" ") : "",
            "after the model; see outrider serve --help");
    plain_.push_back({.key = "model", .value = word, .origin = "MODEL"});
  }

  void read_flag(std::string word) {
    if (word.starts_with("-O") && word.size() > 2 && word[2] != '=') word.insert(2, "=");
    const size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    std::optional<std::string> attached;
    if (equals != std::string::npos) attached = word.substr(equals + 1);
    if (flag == "--config") return read_file(attached ? *attached : take_value(flag));

    const std::string name = long_name(flag);
    const Meaning meaning = look_up(name, flag);
    Setting setting{.key = name, .value = attached, .origin = flag};
    if (!attached) take_values(meaning, setting);
    may_show_words_ &= !meaning.flag.key.ends_with("_key") && meaning.flag.key != "hf_token";
    if (holds_further_keys(key_of(name))) {
      const auto members = read_settings_flag(key_of(name), setting.value.value_or(""), flag);
      plain_.insert(plain_.end(), members.begin(), members.end());
    } else {
      (name.find('.') == std::string::npos ? plain_ : dotted_).push_back(std::move(setting));
    }
  }

  void read_file(const std::string& path) {
    require(!file_, "--config is given twice");
    file_ = read_settings_file(expand_home(path));
  }

  // "-cc.mode" gives "compilation_config.mode".
  static std::string long_name(const std::string& flag) {
    if (flag.starts_with("--")) return flag.substr(2);
    const size_t dot = std::min(flag.find('.'), flag.size());
    return concat(expand_short_flag(flag.substr(1, dot - 1)), flag.substr(dot));
  }

  // An unknown flag's value stays out of the message, since it may be a secret.
  Meaning look_up(const std::string& name, const std::string& flag) const {
    if (holds_further_keys(key_of(name))) return {.flag = {.arity = Arity::kValue}};
    if (std::optional<Meaning> meaning = names_.find(name)) return *meaning;
    std::vector<std::string> flags = {"--config"};
    for (const std::string& known : names_.names()) flags.push_back(flag_of(known));
    fail(ErrorCode::kInvalidArgument, "unknown flag ", flag, suggestion(flag, flags));
  }

  const std::string& take_value(const std::string& flag) {
    require(!rest_.empty() && !rest_.front().starts_with("--"), flag, " needs a value");
    return take();
  }

  void take_values(const Meaning& meaning, Setting& setting) {
    const Arity arity = meaning.member.empty() ? meaning.flag.arity : Arity::kValue;
    if (arity == Arity::kSwitch) {
      const bool is_given = has_value_next() && truth_of({.value = rest_.front()});
      setting.value = is_given ? take() : "true";
      return;
    }
    // Alone, it asks for the stored token, which is the default.
    if (meaning.flag.key == "hf_token" && !has_value_next()) return;
    setting.value = take_value(setting.origin);
    if (arity != Arity::kList || !has_value_next()) return;
    nlohmann::json list = nlohmann::json::array({*setting.value});
    while (has_value_next()) list.push_back(take());
    setting.value = list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    setting.is_string = false;
  }

  const SettingNames names_;
  std::span<const std::string> rest_;
  std::optional<std::vector<Setting>> file_;
  std::vector<Setting> plain_;
  std::vector<Setting> dotted_;
  bool may_show_words_ = true;  // until a secret has come, of which one may be a part
};

std::string help_entry(std::string flag, const std::string& help) {
  constexpr size_t kHelpColumn = 36;
  flag.insert(0, "  ");
  const bool fits = flag.size() < kHelpColumn;
  const std::string gap(fits ? kHelpColumn - flag.size() : kHelpColumn, ' ');
  return concat(flag, fits ? "" : "\n", gap, help, '\n');
}

}  // namespace

std::vector<Setting> read_launch_line(std::span<const std::string> words) {
  return LaunchLineReader(words).run();
}

std::string describe_launch_flags() {
  std::string text = help_entry("--config FILE", "A JSON or YAML file of keys; flags override it");
  text += help_entry("--speculative-config JSON", "An object of the keys of that name below");
  Config defaults;
  for (const Key& key : keys_of(defaults)) {
    const std::string& syntax = key.field.syntax;
    const std::string shown = key.field.show();
    text += help_entry(concat(flag_of(key.name), ' ', syntax.empty() ? "[true|false]" : syntax),
                       shown.empty() ? key.help : concat(key.help, " [", shown, ']'));
  }
  return text + "\nvLLM's flags are understood too: `outrider help vllm` lists them.\n";
}

}  // namespace outrider
