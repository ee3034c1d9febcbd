#include "server/config/setting.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "core/ascii.h"
#include "core/error.h"
#include "core/files.h"
#include "core/json_file.h"
#include "server/config/relaxed_json.h"
#include "server/config/yaml_file.h"

namespace outrider {
namespace {

using Json = nlohmann::ordered_json;
using ParseEvent = Json::parse_event_t;

constexpr int kMaxDepth = 8;

struct Source {
  std::string text;
  std::string name;
  std::string key_prefix;
  std::filesystem::path folder;
  bool is_file = false;
};

// Collects the settings while nlohmann's parser runs, which is the only time that their lines and
// any duplicates can be seen.
class Flattener {
 public:
  explicit Flattener(Source source) : source_(std::move(source)) {
    source_.text = to_strict_json(std::move(source_.text));
    stream_.str(source_.text);
  }

  std::vector<Setting> run() {
    try {
      const auto on_event = [this](int depth, ParseEvent event, const Json& parsed) {
        visit(depth, event, parsed);
        return true;
      };
      const Json root = Json::parse(stream_, on_event);
      require(root.is_object(), source_.name, " must hold a JSON object: {\"key\": value, ...}");
    } catch (const Json::exception& error) {
      const std::string near = settings_.empty() ? "" : " (the last key was " + last().key + ")";
      fail(ErrorCode::kInvalidArgument, origin(), ": ", syntax_problem(error), near);
    }
    return std::move(settings_);
  }

 private:
  void visit(int depth, ParseEvent event, const Json& parsed) {
    require(depth <= kMaxDepth, origin(), ": the JSON is nested too deeply");
    const bool opens_value = event == ParseEvent::object_start && depth > 0 &&
                             (open_values_ > 0 || !holds_further_keys(key_of(last().key)));
    if (event == ParseEvent::array_start || opens_value) ++open_values_;
    const bool closes = event == ParseEvent::array_end || event == ParseEvent::object_end;
    const bool closes_value = closes && open_values_ > 0;
    if (closes_value) --open_values_;
    if (open_values_ > 0 || depth == 0 || (closes && !closes_value)) return;
    if (event == ParseEvent::key) {
      begin_setting(depth, parsed.get<std::string>());
    } else if (event == ParseEvent::object_start) {
      last().value = "{}";
    } else if (!parsed.is_null()) {
      last().is_string = parsed.is_string();
      last().value = parsed.is_string() ? parsed.get<std::string>() : parsed.dump();
    }
  }

  void begin_setting(int depth, const std::string& name) {
    path_.resize(depth - 1);
    path_.push_back((path_.empty() ? source_.key_prefix : path_.back() + ".") + name);
    require(seen_.insert(key_of(path_.back())).second, origin(), ": ", path_.back(),
            " is given twice");
    settings_.push_back(
        {.key = path_.back(), .is_string = false, .origin = origin(), .folder = source_.folder});
  }

  Setting& last() { return settings_.back(); }

  // Where the parser is now.
  std::string origin() {
    if (!source_.is_file) return source_.name;
    const std::streamoff position = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_bytes_ < position; ++counted_bytes_) {
      const char* next = &source_.text[counted_bytes_];
      if (next[0] == '\n' || (next[0] == '\r' && next[1] != '\n')) ++line_;
    }
    return concat(source_.name, ':', line_);
  }

  Source source_;
  std::istringstream stream_;
  std::streamoff counted_bytes_ = 0;
  int line_ = 1;
  int open_values_ = 0;            // lists and objects that are kept whole
  std::vector<std::string> path_;  // the dotted key at each depth
  std::set<std::string> seen_;
  std::vector<Setting> settings_;
};

}  // namespace

bool holds_further_keys(std::string_view key) {
  return key == "speculative_config" || key == "logging_config" || key == "reasoning_config" ||
         key == "structured_outputs_config";
}

std::vector<Setting> read_settings_file(const std::filesystem::path& path) {
  const std::string extension = to_lower_ascii(path.extension().string());
  if (extension == ".yaml" || extension == ".yml") return read_yaml_settings(path);
  return Flattener({.text = read_text_file(path),
                    .name = path.string(),
                    .folder = std::filesystem::absolute(path).parent_path(),
                    .is_file = true})
      .run();
}

std::vector<Setting> read_settings_flag(std::string_view key, std::string json,
                                        std::string origin) {
  return Flattener(
             {.text = std::move(json), .name = std::move(origin), .key_prefix = concat(key, '.')})
      .run();
}

std::string flag_of(std::string_view key) {
  std::string flag = concat("--", key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string key_of(std::string_view name) {
  std::string key(name);
  std::ranges::replace(key, '-', '_');
  return key;
}

}  // namespace outrider
