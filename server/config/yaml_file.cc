#include "server/config/yaml_file.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/files.h"

namespace outrider {
namespace {

class YamlReader {
 public:
  explicit YamlReader(std::filesystem::path path) : path_(std::move(path)) {}

  std::vector<Setting> run() {
    try {
      const std::vector<YAML::Node> documents = YAML::LoadAll(read_text_file(path_));
      for (const YAML::Node& root : documents) {
        if (root.IsNull()) continue;
        require(root.IsMap(), path_.string(), " must hold lines of the form `key: value`");
        require(settings_.empty(), origin_of(root.Mark()), ": a second YAML document begins");
        add_members(root, "");
      }
    } catch (const YAML::Exception& error) {
      fail(ErrorCode::kInvalidArgument, origin_of(error.mark), ": not valid YAML at column ",
           error.mark.column + 1, " (", error.msg,
           "); indent with spaces, and put a space after each colon");
    }
    return std::move(settings_);
  }

 private:
  using Json = nlohmann::ordered_json;

  // An alias may contain itself, or double in size with each line.
  static constexpr int kMaxValues = 1000;

  std::string origin_of(const YAML::Mark& mark) const {
    return concat(path_.string(), ':', mark.line + 1);
  }

  void add_members(const YAML::Node& map, const std::string& prefix) {
    for (const auto& member : map) {
      Setting setting{.key = prefix + member.first.Scalar(),
                      .origin = origin_of(member.first.Mark())};
      const std::string key = key_of(setting.key);
      require(seen_.insert(key).second, setting.origin, ": ", setting.key, " is given twice");
      if (holds_further_keys(key) && member.second.IsScalar()) {
        for (Setting& inner : read_settings_flag(key, member.second.Scalar(), setting.origin)) {
          settings_.push_back(std::move(inner));
        }
      } else if (holds_further_keys(key) && member.second.IsMap()) {
        add_members(member.second, key + '.');
      } else {
        read_value(member.second, setting);
        settings_.push_back(std::move(setting));
      }
    }
  }

  void read_value(const YAML::Node& node, Setting& setting) {
    if (node.IsNull() || (node.IsSequence() && node.size() == 0)) return;
    const YAML::Node value = node.IsSequence() && node.size() == 1 ? node[0] : node;
    const Json json = to_json(value);
    setting.is_string = value.IsScalar();
    setting.value = value.IsScalar() && !json.is_boolean()
                        ? value.Scalar()
                        : json.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  Json to_json(const YAML::Node& node) {
    require(++values_ <= kMaxValues, origin_of(node.Mark()), ": the file has too many values");
    if (node.IsScalar()) return scalar_to_json(node);
    if (node.IsNull()) return nullptr;
    Json json = node.IsMap() ? Json::object() : Json::array();
    for (const auto& item : node) {
      if (node.IsMap()) {
        json[item.first.Scalar()] = to_json(item.second);
      } else {
        json.push_back(to_json(item));
      }
    }
    return json;
  }

  static Json scalar_to_json(const YAML::Node& node) {
    const std::string& text = node.Scalar();
    if (node.Tag() != "?") return text;  // quoted
    bool truth = false;
    if (text.size() > 1 && YAML::convert<bool>::decode(node, truth)) return truth;
    const Json number = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    return number.is_number() ? number : Json(text);
  }

  std::filesystem::path path_;
  std::vector<Setting> settings_;
  std::set<std::string> seen_;
  int values_ = 0;
};

}  // namespace

std::vector<Setting> read_yaml_settings(const std::filesystem::path& path) {
  return YamlReader(path).run();
}

}  // namespace outrider
