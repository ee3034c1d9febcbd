#include "server/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/error.h"

namespace outrider {
namespace {

bool is_continuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

struct ByteSequence {
  enum class Kind : uint8_t { kCharacter, kUnfinished, kInvalid };

  Kind kind;
  size_t bytes;
};

// The longest start of non-empty `text` that is a character or could become one; else one byte.
ByteSequence first_sequence(std::string_view text) {
  using enum ByteSequence::Kind;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {kCharacter, 1};
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's limits rule out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {kUnfinished, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {kCharacter, length};
}

}  // namespace

void require_utf8(std::string_view text, std::string_view what) {
  for (size_t offset = 0; offset < text.size();) {
    const ByteSequence sequence = first_sequence(text.substr(offset));
    require(sequence.kind == ByteSequence::Kind::kCharacter, what, " is not valid UTF-8 at byte ",
            offset);
    offset += sequence.bytes;
  }
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [kind, length] = first_sequence(rest);
    if (kind == ByteSequence::Kind::kUnfinished) break;
    text += kind == ByteSequence::Kind::kCharacter ? rest.substr(0, length) : kReplacementCharacter;
    rest.remove_prefix(length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

char32_t pop_front_character(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &character);
  ensure(length > 0, "expected a UTF-8 character");
  text.remove_prefix(length);
  return character;
}

char32_t pop_back_character(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return pop_front_character(last);
}

std::string_view pop_front_bytes(std::string_view& text) {
  const std::string_view whole = text;
  pop_front_character(text);
  return whole.substr(0, whole.size() - text.size());
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, is_continuation);
}

void append_character(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(character, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

}  // namespace outrider
