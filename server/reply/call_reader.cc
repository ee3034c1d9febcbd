#include "server/reply/call_reader.h"

#include <algorithm>
#include <utility>

#include "server/json/parse.h"
#include "server/reply/gemma_arguments.h"
#include "server/reply/xml_arguments.h"

namespace outrider {
namespace {

constexpr size_t kMaxHeadBytes = 512;

// Outside a string.
bool is_json_byte(char byte) {
  constexpr std::string_view kBytes = "{}[]:,\"0123456789+-.Etruefalsn";
  return is_blank(byte) || kBytes.find(byte) != kBytes.npos;
}

std::optional<ToolCall> read_json_call(const JsonTree& call, std::span<const ParsedTool> tools,
                                       bool had_open) {
  if (!call["name"].is_string()) return std::nullopt;
  const std::string& name = call["name"].string();
  const JsonTree* arguments = call.find("arguments");
  if (arguments == nullptr) arguments = call.find("parameters");
  if (!had_open && (arguments == nullptr || find_tool(tools, name) == nullptr)) return std::nullopt;
  // Beside the name, other keys would be arguments that are lost.
  if (arguments == nullptr && call.members().size() > 1) return std::nullopt;
  return make_call(name, arguments != nullptr ? *arguments : JsonTree());
}

}  // namespace

std::optional<ToolCall> make_call(std::string name, const JsonTree& arguments) {
  // Some models write the object as a string, as OpenAI's API does.
  const std::optional<JsonTree> inner =
      arguments.is_string() ? try_parse_json(arguments.string()) : std::nullopt;
  const JsonTree& object = inner ? *inner : arguments;
  if (name.empty() || std::ranges::any_of(name, MarkerCodes::is_code) ||
      !(object.is_object() || arguments.is_null()))
    return std::nullopt;
  return ToolCall{.name = std::move(name), .arguments = object.is_null() ? "{}" : object.dump()};
}

CallReader::CallReader(const ToolFormat& format, MarkerCodes& codes)
    : format_(&format),
      close_(codes.add(format.close)),
      name_end_(codes.add(format.name_end)),
      id_start_(codes.add(format.id_start)),
      open_(codes.add(format.open)),
      quote_(codes.add(format.payload == CallPayload::kGemma ? kGemmaQuote : "")) {}

CallReader::Progress CallReader::push(char byte) {
  bytes_ += byte;
  const Progress progress = advance(byte);
  if (progress == Progress::kBroken) bytes_.pop_back();
  return progress;
}

CallReader::Progress CallReader::advance(char byte) {
  using enum CallPayload;
  if (phase_ == Phase::kTail) return advance_tail(byte);
  const CallPayload payload = format_->payload;
  if (payload == kGemma) return advance_gemma();
  if (phase_ == Phase::kHead) {
    if (byte != (payload == kXml ? '<' : (payload == kJsonList ? '[' : '{'))) {
      const bool fits = payload == kNameThenJson ? bytes_.size() <= kMaxHeadBytes : is_blank(byte);
      return fits ? Progress::kGoesOn : Progress::kBroken;
    }
    phase_ = Phase::kPayload;
    payload_begin_ = bytes_.size() - 1;
  }
  const Progress progress = payload == kXml ? advance_xml() : advance_json(byte);
  if (progress != Progress::kEnded) return progress;
  phase_ = Phase::kTail;
  payload_end_ = bytes_.size();
  return close_.empty() ? Progress::kEnded : Progress::kGoesOn;
}

CallReader::Progress CallReader::advance_json(char byte) {
  if (phase_ == Phase::kEscape) {
    phase_ = Phase::kString;
  } else if (phase_ == Phase::kString) {
    if (static_cast<unsigned char>(byte) < ' ') return Progress::kBroken;
    if (byte == '\\') phase_ = Phase::kEscape;
    if (byte == '"') phase_ = Phase::kPayload;
  } else {
    if (!is_json_byte(byte)) return Progress::kBroken;
    if (byte == '"') phase_ = Phase::kString;
    if (byte == '{' || byte == '[') ++depth_;
    if ((byte == '}' || byte == ']') && --depth_ == 0) return Progress::kEnded;
  }
  return Progress::kGoesOn;
}

CallReader::Progress CallReader::advance_xml() {
  if (phase_ == Phase::kParameter) {
    if (bytes_.ends_with(kParameterClose)) phase_ = Phase::kPayload;
    return Progress::kGoesOn;
  }
  const std::string_view payload = std::string_view(bytes_).substr(payload_begin_);
  if (payload.size() <= kFunctionOpen.size() && !kFunctionOpen.starts_with(payload)) {
    return Progress::kBroken;
  }
  if (payload.ends_with(close_)) return Progress::kBroken;
  if (payload.ends_with(kParameterOpen)) phase_ = Phase::kParameter;
  return payload.ends_with(kFunctionClose) ? Progress::kEnded : Progress::kGoesOn;
}

CallReader::Progress CallReader::advance_gemma() {
  if (bytes_.ends_with(quote_)) phase_ = phase_ == Phase::kString ? Phase::kHead : Phase::kString;
  if (phase_ == Phase::kString) return Progress::kGoesOn;
  if (bytes_.ends_with(open_)) return Progress::kBroken;
  return bytes_.ends_with(close_) ? Progress::kEnded : Progress::kGoesOn;
}

CallReader::Progress CallReader::advance_tail(char byte) {
  if (closed_bytes_ == 0 && is_blank(byte)) return Progress::kGoesOn;
  if (byte != close_[closed_bytes_]) return Progress::kBroken;
  return ++closed_bytes_ == close_.size() ? Progress::kEnded : Progress::kGoesOn;
}

std::string CallReader::name_in_head() const {
  std::string_view head = trim_blanks(std::string_view(bytes_).substr(0, payload_begin_));
  if (!head.ends_with(name_end_)) return "";
  head.remove_suffix(name_end_.size());
  const std::string_view name = trim_blanks(head.substr(0, head.find(id_start_)));
  const auto is_odd = [](char c) { return is_blank(c) || MarkerCodes::is_code(c); };
  return std::string(std::ranges::any_of(name, is_odd) ? "" : name);
}

std::vector<ToolCall> CallReader::calls(std::span<const ParsedTool> tools, bool had_open) const {
  if (format_->payload == CallPayload::kGemma) {
    std::string_view text = bytes_;
    if (text.ends_with(close_)) text.remove_suffix(close_.size());
    const std::optional<ToolCall> call = read_gemma_call(text, quote_);
    return call ? std::vector{*call} : std::vector<ToolCall>();
  }
  if (phase_ != Phase::kTail) return {};
  const std::string text = bytes_.substr(payload_begin_, payload_end_ - payload_begin_);
  std::vector<std::optional<ToolCall>> found;
  if (format_->payload == CallPayload::kXml) {
    found.push_back(read_xml_call(MarkerCodes::without_codes(text), tools));
  } else if (const std::optional<JsonTree> payload = try_parse_json(text); !payload) {
    return {};
  } else if (format_->payload == CallPayload::kNameThenJson) {
    found.push_back(make_call(name_in_head(), *payload));
  } else if (format_->payload == CallPayload::kJsonObject) {
    found.push_back(read_json_call(*payload, tools, had_open));
  } else {
    for (const JsonTree& call : payload->list())
      found.push_back(read_json_call(call, tools, had_open));
  }
  std::vector<ToolCall> whole;
  for (std::optional<ToolCall>& call : found) {
    if (!call) return {};
    whole.push_back(std::move(*call));
  }
  return whole;
}

std::string CallReader::take() {
  phase_ = Phase::kHead;
  depth_ = closed_bytes_ = 0;
  return std::exchange(bytes_, {});
}

}  // namespace outrider
