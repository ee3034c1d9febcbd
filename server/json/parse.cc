#include "server/json/parse.h"

#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json_file.h"
#include "server/json/field.h"

namespace outrider {
namespace {

JsonObject without_repeated_keys(JsonObject members) {
  std::map<std::string_view, JsonTree*> first_places;
  std::vector<bool> is_repeat;
  for (JsonMember& member : members) {
    const auto [place, is_new] = first_places.emplace(member.key, &member.value);
    if (!is_new) *place->second = std::move(member.value);
    is_repeat.push_back(!is_new);
  }
  if (first_places.size() == members.size()) return members;
  JsonObject kept;
  for (size_t i = 0; i < members.size(); ++i) {
    if (!is_repeat[i]) kept.push_back(std::move(members[i]));
  }
  return kept;
}

// Takes the events of nlohmann's parser.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view what) : what_(what) {}

  JsonTree result() { return std::move(open_.front().items.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(int64_t number) { return add(number); }
  bool number_unsigned(uint64_t number) { return add(number); }
  bool number_float(double, const std::string& spelling) { return add(JsonTree::Number{spelling}); }
  bool string(const std::string& text) { return add(text); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_array(size_t) { return open(); }
  bool start_object(size_t) { return open(); }
  bool end_array() { return add(close().items); }
  bool end_object() { return add(without_repeated_keys(close().members)); }

  bool key(const std::string& text) {
    open_.back().members.push_back({.key = text});
    return true;
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) {
    fail(ErrorCode::kInvalidArgument, what_, " is not JSON: ", excerpt(syntax_problem(error)));
  }

 private:
  struct Container {
    JsonList items;
    JsonObject members;  // the last awaits its value
  };

  bool add(JsonTree value) {
    Container& container = open_.back();
    values_ += open_.size() > 1 ? 1 : 0;
    require(values_ <= kMaxJsonValues, what_, " holds more than ", kMaxJsonValues, " values");
    if (container.members.empty()) {
      container.items.push_back(std::move(value));
    } else {
      container.members.back().value = std::move(value);
    }
    return true;
  }

  bool open() {
    require(open_.size() <= kMaxJsonDepth, what_, " nests deeper than ", kMaxJsonDepth, " levels");
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container finished = std::move(open_.back());
    open_.pop_back();
    return finished;
  }

  std::string_view what_;
  size_t values_ = 0;
  std::vector<Container> open_ = std::vector<Container>(1);  // the first takes the result
};

}  // namespace

JsonTree parse_json(std::string_view text, std::string_view what) {
  // nlohmann takes a zero byte for the end of the text.
  require(text.find('\0') == text.npos, what, " is not JSON: it holds a zero byte");
  TreeBuilder builder(what);
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

std::optional<JsonTree> try_parse_json(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace outrider
