#include "server/text/json_tape.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/json_file.h"

namespace outrider {
namespace {

using nlohmann::json;

constexpr size_t kMaxDepth = 32;

// Takes the parser's events. Returning false stops it.
class TapeWriter {
 public:
  explicit TapeWriter(JsonTape& tape) : tape_(tape) {}

  bool null() { return add({.kind = JsonKind::kNull}); }
  bool boolean(bool flag) { return add({.kind = JsonKind::kFlag, .number = flag ? 1.0 : 0.0}); }
  bool number_integer(int64_t number) { return number_float(static_cast<double>(number), ""); }
  bool number_unsigned(uint64_t number) { return number_float(static_cast<double>(number), ""); }
  bool number_float(double number, std::string_view) {
    return add({.kind = JsonKind::kNumber, .number = number});
  }
  bool string(const std::string& text) {
    return add({.kind = JsonKind::kString, .string = store(text)});
  }
  bool start_array(size_t) { return open(JsonKind::kArray); }
  bool start_object(size_t) { return open(JsonKind::kObject); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool binary(const json::binary_t&) { return false; }
  bool parse_error(size_t, const std::string&, const json::exception&) { return false; }

  bool key(const std::string& text) {
    key_ = store(text);
    return true;
  }

 private:
  JsonValue::Text store(const std::string& text) {
    const auto offset = static_cast<uint32_t>(tape_.strings.size());
    tape_.strings += text;
    return {.offset = offset, .bytes = static_cast<uint32_t>(text.size())};
  }

  bool add(JsonValue value) {
    value.key = std::exchange(key_, {});
    value.end = tape_.values.size() + 1;
    tape_.values.push_back(value);
    return true;
  }

  bool open(JsonKind kind) {
    open_.push_back(tape_.values.size());
    return open_.size() <= kMaxDepth && add({.kind = kind});
  }

  bool close() {
    tape_.values[open_.back()].end = tape_.values.size();
    open_.pop_back();
    return true;
  }

  JsonTape& tape_;
  JsonValue::Text key_;
  std::vector<size_t> open_;  // positions of the unfinished containers
};

}  // namespace

JsonTape read_json_tape(const std::filesystem::path& file) {
  const std::string text = read_text_file(file);
  require(text.size() < UINT32_MAX, file.string(), " is too large");
  JsonTape tape;
  TapeWriter writer(tape);
  if (json::sax_parse(text, &writer) && tape.values.front().kind == JsonKind::kObject) return tape;
  read_json_object(file);  // reports every other cause
  fail(ErrorCode::kInvalidArgument, file.string(), " is nested too deeply");
}

}  // namespace outrider
