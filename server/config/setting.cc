#include "server/config/setting.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "core/error.h"
#include "core/json_file.h"

namespace outrider {
namespace {

using Json = nlohmann::json;
using ParseEvent = Json::parse_event_t;

constexpr int kMaxDepth = 8;

// The index just past the string, comment or single character that starts at `start`.
size_t skip_lexeme(std::string_view text, size_t start) {
  const auto past = [&](std::string_view closer) {
    const size_t found = text.find(closer, start + 2);
    return found == std::string_view::npos ? text.size() : found + closer.size();
  };
  if (text.substr(start, 2) == "//") return past("\n");
  if (text.substr(start, 2) == "/*") return past("*/");
  size_t end = start + 1;
  if (text[start] != '"') return end;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end + 1;
}

// Overwrites them with spaces, so that lines and columns keep their numbers.
void blank_trailing_commas(std::string& text) {
  char* previous = nullptr;
  for (size_t at = 0; at < text.size(); at = skip_lexeme(text, at)) {
    const char next = text[at];
    if (std::string_view(" \t\r\n/").find(next) != std::string_view::npos) continue;
    if (previous != nullptr && *previous == ',' && (next == '}' || next == ']')) *previous = ' ';
    previous = &text[at];
  }
}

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
    blank_trailing_commas(source_.text);
    stream_.str(source_.text);
  }

  std::vector<Setting> run() {
    try {
      const auto on_event = [this](int depth, ParseEvent event, const Json& parsed) {
        visit(depth, event, parsed);
        return true;
      };
      const Json root = Json::parse(stream_, on_event, /*allow_exceptions=*/true,
                                    /*ignore_comments=*/true);
      require(root.is_object(), source_.name, " must hold a JSON object: {\"key\": value, ...}");
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();  // "[json.exception.KIND] words"
      const std::string near = settings_.empty() ? "" : " (the last key was " + last().key + ")";
      fail(ErrorCode::kInvalidArgument, origin(), ": ", message.substr(message.find(' ') + 1),
           near);
    }
    return std::move(settings_);
  }

 private:
  void visit(int depth, ParseEvent event, const Json& parsed) {
    require(depth <= kMaxDepth, origin(), ": the JSON is nested too deeply");
    if (event == ParseEvent::array_start) ++open_lists_;
    if (event == ParseEvent::array_end) --open_lists_;
    if (open_lists_ > 0 || depth == 0 || event == ParseEvent::object_end) return;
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
    require(seen_.insert(path_.back()).second, origin(), ": ", path_.back(), " is given twice");
    settings_.push_back(
        {.key = path_.back(), .is_string = false, .origin = origin(), .folder = source_.folder});
  }

  Setting& last() { return settings_.back(); }

  // Where the parser is now.
  std::string origin() {
    if (!source_.is_file) return source_.name;
    const std::streamoff position = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_bytes_ < position; ++counted_bytes_) {
      if (source_.text[counted_bytes_] == '\n') ++line_;
    }
    return concat(source_.name, ':', line_);
  }

  Source source_;
  std::istringstream stream_;
  std::streamoff counted_bytes_ = 0;
  int line_ = 1;
  int open_lists_ = 0;
  std::vector<std::string> path_;  // the dotted key at each depth
  std::set<std::string> seen_;
  std::vector<Setting> settings_;
};

}  // namespace

std::vector<Setting> read_settings_file(const std::filesystem::path& path) {
  std::string text = read_text_file(path);
  require(text.find('\0') == std::string::npos, path.string(),
          " is not UTF-8 text (UTF-16, perhaps); save it as UTF-8");
  return Flattener({.text = std::move(text),
                    .name = path.string(),
                    .folder = std::filesystem::absolute(path).parent_path(),
                    .is_file = true})
      .run();
}

std::vector<Setting> read_settings_flag(std::string_view key, std::string json) {
  return Flattener({.text = std::move(json), .name = flag_of(key), .key_prefix = concat(key, '.')})
      .run();
}

std::string flag_of(std::string_view key) {
  std::string flag = concat("--", key);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::filesystem::path expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || (path != "~" && !path.starts_with("~/"))) return path;
  return home + path.substr(1);
}

}  // namespace outrider
