#include "server/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <new>
#include <optional>
#include <string>

#include "server/text/unicode_versions.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// `rest` starts with a backslash. Returns the whole escape: \s, \p{L} or \x{41}.
std::string_view first_escape(std::string_view rest) {
  const bool braced = rest.size() > 2 && rest[2] == '{' &&
                      std::string_view("pPx").find(rest[1]) != std::string_view::npos;
  const size_t close = braced ? rest.find('}') : std::string_view::npos;
  return rest.substr(0, close == std::string_view::npos ? 2 : close + 1);
}

bool is_shared_escape(std::string_view escape) {
  if (escape.size() < 2 || std::isalnum(static_cast<unsigned char>(escape[1])) == 0) return true;
  // General categories only: for a script, PCRE2 also takes the punctuation that it uses.
  if (escape[1] == 'p' || escape[1] == 'P') return escape.size() == 5 || escape.size() == 6;
  return std::string_view("dDsSxtnrfAz").find(escape[1]) != std::string_view::npos;
}

// The construct at the start of `rest`, if Oniguruma and PCRE2 read it differently; else nothing.
std::string_view disputed_syntax(std::string_view rest, bool in_class) {
  if (in_class) return rest.substr(0, rest.starts_with("&&") ? 2 : rest.starts_with('[') ? 1 : 0);
  if (rest.starts_with("{,") || rest.starts_with("}+")) return rest.substr(0, 2);
  if (!rest.starts_with("(?")) return {};
  for (const std::string_view group : {"(?:", "(?i:", "(?=", "(?!", "(?<", "(?>"}) {
    if (rest.starts_with(group)) return {};
  }
  return rest.substr(0, 3);
}

void require_shared_syntax(std::string_view expression) {
  bool in_class = false;
  for (std::string_view rest = expression; !rest.empty();) {
    const bool escaped = rest[0] == '\\';
    const std::string_view item = escaped ? first_escape(rest) : rest.substr(0, 1);
    const std::string_view disputed =
        is_shared_escape(item) ? disputed_syntax(rest, in_class) : item;
    require(disputed.empty(), "\"", disputed, "\" is not supported in the pattern ", expression);
    if (item == "[" || item == "]") in_class = item == "[";
    rest.remove_prefix(item.size());
  }
}

// A copy of `text` in which stand-ins replace their characters; nothing if it needs none.
std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> copy;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t offset = text.size() - rest.size();
    const char32_t character = pop_front_character(rest);
    const char32_t replacement = stand_in(character);
    if (replacement == character) continue;
    if (!copy) copy.emplace(text);
    std::string bytes;
    append_character(bytes, replacement);
    copy->replace(offset, bytes.size(), bytes);
  }
  return copy;
}

// Finds the matches in one text.
class Matcher {
 public:
  Matcher(const pcre2_code* code, std::string_view text)
      : code_(code),
        text_(text),
        data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
        context_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
    if (!data_ || !context_) throw std::bad_alloc();
    // PCRE2's limit on backtracking is fixed, but a sound pattern takes a few steps for each byte.
    const size_t steps = 10'000'000 + 16 * text.size();
    pcre2_set_match_limit(context_.get(), std::min<size_t>(steps, UINT32_MAX));
  }

  bool find_from(size_t offset) {
    // Checking the UTF-8 at every call would take quadratic time.
    const int result = pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(),
                                   offset, PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
    fail(ErrorCode::kInvalidArgument,
         "the tokenizer's pattern cannot split this text: ", pcre2_message(result));
  }

  size_t begin() const { return pcre2_get_ovector_pointer(data_.get())[0]; }
  size_t end() const { return pcre2_get_ovector_pointer(data_.get())[1]; }

 private:
  const pcre2_code* code_;
  std::string_view text_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_;
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_;
};

}  // namespace

Pattern::Pattern(std::string_view source, bool is_literal) : is_literal_(is_literal) {
  const uint32_t options = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options, &error, &error_offset, nullptr);
  require(code != nullptr, pcre2_message(error), " at byte ", error_offset, " of the pattern ",
          source);
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets
}

Pattern Pattern::regex(std::string_view expression) {
  require_shared_syntax(expression);
  return {expression, false};
}

Pattern Pattern::read(const JsonNode& node) {
  const JsonNode text = node["String"];
  return text.is_null() ? regex(node["Regex"].string()) : literal(text.string());
}

void Pattern::partition(std::string_view text, const Visit& visit) const {
  if (text.empty()) return;
  const std::optional<std::string> copy = is_literal_ ? std::nullopt : with_stand_ins(text);
  Matcher matcher(code_.get(), copy ? std::string_view(*copy) : text);
  size_t visited = 0;
  bool any_match = false;
  for (size_t offset = 0; matcher.find_from(offset);) {
    if (any_match && matcher.end() == visited) {  // an empty match right after another is skipped
      std::string_view rest = text.substr(offset);
      if (rest.empty()) break;
      pop_front_character(rest);
      offset = text.size() - rest.size();
      continue;
    }
    if (matcher.begin() > visited) visit(text.substr(visited, matcher.begin() - visited), false);
    visit(text.substr(matcher.begin(), matcher.end() - matcher.begin()), true);
    offset = visited = matcher.end();
    any_match = true;
  }
  if (visited < text.size()) visit(text.substr(visited), false);
}

}  // namespace outrider
