#include "server/chat/jinja/json_reader.h"

#include <nlohmann/json.hpp>

namespace outrider::jinja {
namespace {

// Takes the parser's events. nlohmann's own trees lose the order of keys, or take quadratic time
// to keep it.
class ValueBuilder {
 public:
  explicit ValueBuilder(std::string_view what) : what_(what) {}

  const Value& result() const { return open_.front().front(); }

  bool null() { return push(nullptr); }
  bool boolean(bool flag) { return push(flag); }
  bool number_integer(int64_t number) { return push(number); }
  bool number_unsigned(uint64_t number) {
    return number <= INT64_MAX ? push(static_cast<int64_t>(number))
                               : push(static_cast<double>(number));
  }
  bool number_float(double number, std::string_view) { return push(number); }
  bool string(const std::string& text) { return push(MarkedText::from_client(text)); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_array(size_t) { return open(); }
  bool start_object(size_t) { return open(); }
  bool end_array() { return push(List{close()}); }

  bool end_object() {
    const std::vector<Value> parts = close();
    Dict dict;
    for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
    return push(std::move(dict));
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    fail(ErrorCode::kInvalidArgument, what_, " is not valid JSON at byte ", position);
  }

 private:
  bool push(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    require(std::ssize(open_) <= kMaxJsonDepth, what_, " is nested more than ", kMaxJsonDepth,
            " deep");
    open_.emplace_back();
    return true;
  }

  std::vector<Value> close() {
    std::vector<Value> parts = std::move(open_.back());
    open_.pop_back();
    return parts;
  }

  std::string_view what_;
  // The parts of each unfinished container, after a place for the result.
  std::vector<std::vector<Value>> open_ = std::vector<std::vector<Value>>(1);
};

}  // namespace

Value read_client_json(std::string_view json, std::string_view what) {
  ValueBuilder builder(what);
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace outrider::jinja
